// The fake drivers read their machine from the JSON file that FAKE_MACHINE names, anew at each
// call.
#pragma once

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <string>

#include <nlohmann/json.hpp>

inline nlohmann::json fake_machine(const char* driver) {
  return nlohmann::json::parse(std::ifstream(std::getenv("FAKE_MACHINE")))
      .value(driver, nlohmann::json::object());
}

inline void misbehave_as_told(const nlohmann::json& driver) {
  if (driver.value("fault", "") == "crash") std::raise(SIGSEGV);
  while (driver.value("fault", "") == "hang") pause();
}
