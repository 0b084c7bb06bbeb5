// The fake drivers read their machine from the JSON file that FAKE_MACHINE names, anew at each
// call.
#pragma once

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include <nlohmann/json.hpp>

inline nlohmann::json fake_machine(const char* driver) {
  return nlohmann::json::parse(std::ifstream(std::getenv("FAKE_MACHINE")))
      .value(driver, nlohmann::json::object());
}

// A process takes memory on a card by leaving a file here, named by its pid, with the card's bus,
// the bytes and perhaps its load. The driver keeps its checkpoint state in a file beside that.
inline std::filesystem::path fake_contexts() {
  return std::filesystem::path(std::getenv("FAKE_MACHINE")).replace_filename("contexts");
}

inline int checkpoint_state(int pid) {
  int state = 0;
  std::ifstream(fake_contexts() / (std::to_string(pid) + ".state")) >> state;
  return state;
}

inline void misbehave_as_told(const nlohmann::json& driver) {
  if (driver.value("fault", "") == "crash") std::raise(SIGSEGV);
  while (driver.value("fault", "") == "hang") pause();
}
