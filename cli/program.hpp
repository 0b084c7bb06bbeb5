// From a command line to a subcommand. CLI11 stays behind this header.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gpuherd/cli/commands.hpp"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace gpuherd {

// Declares one subcommand's options.
class Options {
 public:
  Options(CLI::App& app, Call& call) : app_(app), call_(call) {}

  Options& flag(const char* name, bool& set, const char* help);
  Options& value(const char* name, const char* placeholder, std::optional<std::string>& given,
                 const char* help);
  // One value each time, which may be repeated.
  Options& values(const char* name, const char* placeholder, std::vector<std::string>& given,
                  const char* help);
  Options& operands(const char* name, const char* help);
  Options& file(const char* help);
  Options& footer(const std::string& text);

  Options& jobs() { return operands("JOB", "An id, a range such as 3-9, or a name"); }
  Options& json() { return flag("--json", call_.json, "Print one JSON object"); }

 private:
  CLI::App& app_;
  Call& call_;
};

struct Command {
  const char* name;
  const char* summary;
  // Null for a subcommand that is the program gpuherd-NAME, so that the libraries which only it
  // needs do not slow the start of all others.
  int (*run)(const Call&) = nullptr;
  void (*declare)(Options&, Call&) = nullptr;
  bool takes_command = false;
};

// All of `main`, errors included.
int run_program(int argc, char** argv, const std::vector<Command>& commands);

// Whether a word that was given for a job file is a program that could be run.
bool is_a_command(const std::string& word);

// The items of options that may be repeated and hold commas.
std::vector<std::string> split_commas(const std::vector<std::string>& lists);
std::int64_t parse_option(const char* option, const std::string& text, std::int64_t least,
                          std::int64_t most);

}  // namespace gpuherd
