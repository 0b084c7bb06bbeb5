#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace gpuherd {

// Thrown once --help or --version has been answered.
struct HelpShown {};

// A subcommand declares its options on this, and then has them parsed. CLI11 stays behind it.
class CommandLine {
 public:
  using Words = std::vector<std::string>;

  CommandLine(CLI::App& program, CLI::App& subcommand, Words words)
      : program_(program), app_(subcommand), words_(std::move(words)) {}

  CommandLine& flag(const char* name, bool& set, const char* help);
  CommandLine& value(const char* name, const char* placeholder, std::optional<std::string>& given,
                     const char* help);
  // One value each time, which may be repeated.
  CommandLine& values(const char* name, const char* placeholder, Words& given, const char* help);
  CommandLine& operands(const char* name, Words& given, const char* help);
  CommandLine& file(std::optional<std::string>& given, const char* help);
  // What follows "--", which otherwise only ends the options.
  CommandLine& command(std::optional<Words>& given);
  CommandLine& footer(const std::string& text);
  CommandLine& jobs(Words& given) {
    return operands("JOB", given, "An id, a range such as 3-9, or a name");
  }
  CommandLine& json(bool& set) { return flag("--json", set, "Print one JSON object"); }

  void parse();

 private:
  CLI::App& program_;
  CLI::App& app_;
  Words words_;
  std::optional<Words>* command_ = nullptr;
  std::optional<std::string>* file_ = nullptr;
  Words* operands_ = nullptr;
};

// Whether a word that was given for a job file is a program that could be run.
bool is_a_command(const std::string& word);

// The items of options that may be repeated and hold commas.
std::vector<std::string> split_commas(const std::vector<std::string>& lists);
std::int64_t parse_option(const char* option, const std::string& text, std::int64_t least,
                          std::int64_t most);

}  // namespace gpuherd
