#include "gpuherd/cli/program.hpp"

#include <fcntl.h>

#include <algorithm>

#include <CLI/CLI.hpp>

#include "gpuherd/cli/output/terminal.hpp"
#include "gpuherd/client/connection.hpp"
#include "gpuherd/client/queue.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/common/version.hpp"

namespace gpuherd {
namespace {

// Null for an option such as --help.
const Command* find_command(const std::string& word, const std::vector<Command>& commands) {
  std::vector<std::string> names;
  for (const Command& command : commands) {
    if (names.emplace_back(command.name) == word) return &command;
  }
  if (!word.starts_with('-')) fail("there is no command \"{}\"{}", word, suggest(word, names));
  return nullptr;
}

[[noreturn]] void hand_to_helper(const std::string& name, std::vector<std::string> arguments) {
  const std::string dispatcher = helper_program("gpuherd-dispatcher");
  std::string program = path_under(parent_of(dispatcher), "gpuherd-" + name);
  // The two families of MPI cannot run each other's programs, so there may be one for each.
  if (environment_variable("MPI_LOCALRANKID") && file_exists(program + "-mpich"))
    program += "-mpich";
  if (name == "cluster" && !file_exists(program)) {
    fail(
        "this gpuherd was built without MPI; install libopenmpi-dev or libmpich-dev and build it "
        "again");
  }
  arguments.insert(arguments.begin(), program);
  replace_this_process(program, arguments, Environment::current());
}

// For a call such as `gpuherd run python train.py`.
void refuse_missing_dashes(std::vector<std::string> words, const CLI::App& subcommand) {
  for (auto word = words.begin() + 1; word < words.end(); ++word) {
    if (word->starts_with('-')) {
      const CLI::Option* option = subcommand.get_option_no_throw(*word);
      if (option != nullptr && option->get_items_expected_min() > 0 && word + 1 != words.end())
        ++word;
      continue;
    }
    if (!is_a_command(*word)) break;
    words.insert(word, "--");
    fail("a \"--\" is missing; the command goes after \"--\":\n  gpuherd {}", shell_line(words));
  }
}

int run_subcommand(std::vector<std::string> arguments, const std::vector<Command>& commands) {
  Call call;
  if (const auto dashes = std::ranges::find(arguments, "--"); dashes != arguments.end()) {
    call.command.emplace(dashes + 1, arguments.end());
    arguments.erase(dashes, arguments.end());
  }
  if (arguments.empty() || arguments[0] == "help") {
    arguments.erase(arguments.begin(), arguments.begin() + (arguments.empty() ? 0 : 1));
    arguments.emplace_back("--help");
  }
  const std::string word = arguments[0];
  const Command* chosen = find_command(word, commands);
  if (chosen != nullptr && chosen->run == nullptr) {
    if (call.command) arguments.emplace_back("--");
    if (call.command) arguments.insert(arguments.end(), call.command->begin(), call.command->end());
    hand_to_helper(word, std::move(arguments));
  }

  CLI::App app("gpuherd runs kernels and commands on all the GPUs of a machine.", "gpuherd");
  app.set_version_flag("--version",
                       fmt::format("gpuherd {} ({})", version(), built_in_back_ends()));
  app.footer("`gpuherd COMMAND --help` explains a command; `man gpuherd` has more.");
  app.require_subcommand(1);
  for (const Command& command : commands) {
    // Declaring them all would be a good part of the time that a short job takes.
    if (chosen != nullptr && &command != chosen) continue;
    Options options(*app.add_subcommand(command.name, command.summary), call);
    if (&command == chosen) command.declare(options, call);
  }
  try {
    app.parse(std::vector(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const bool may_lack_dashes = chosen != nullptr && chosen->takes_command && !call.command;
    if (may_lack_dashes) refuse_missing_dashes(arguments, *app.get_subcommand(word));
    fail("{}; {}see `gpuherd {}--help`", error.what(),
         may_lack_dashes ? "a command goes after \"--\"; " : "",
         chosen != nullptr ? word + " " : "");
  }
  if (chosen == nullptr) fail("the command comes first; see `gpuherd --help`");
  if (call.command && !chosen->takes_command) {
    call.operands.insert(call.operands.end(), call.command->begin(), call.command->end());
  }
  return chosen->run(call);
}

}  // namespace

Options& Options::flag(const char* name, bool& set, const char* help) {
  app_.add_flag(name, set, help);
  return *this;
}

Options& Options::value(const char* name, const char* placeholder,
                        std::optional<std::string>& given, const char* help) {
  app_.add_option_function<std::string>(
          name, [&given](const std::string& text) { given = text; }, help)
      ->type_name(placeholder);
  return *this;
}

Options& Options::values(const char* name, const char* placeholder, std::vector<std::string>& given,
                         const char* help) {
  app_.add_option(name, given, help)->type_name(placeholder)->allow_extra_args(false);
  return *this;
}

Options& Options::operands(const char* name, const char* help) {
  app_.add_option(name, call_.operands, help)->type_name("");
  return *this;
}

Options& Options::file(const char* help) {
  app_.add_option_function<std::string>(
          "FILE", [&call = call_](const std::string& path) { call.operands = {path}; }, help)
      ->type_name("");
  return *this;
}

Options& Options::footer(const std::string& text) {
  app_.footer(text);
  return *this;
}

int run_program(int argc, char** argv, const std::vector<Command>& commands) try {
  // Otherwise a socket would get the number of a closed standard stream, and pass for it.
  for (int stream = 0; stream <= 2; ++stream) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
  Connection::on_silence = tell;
  const int status = run_subcommand({argv + 1, argv + argc}, commands);
  if (std::fflush(stdout) != 0) fail_errno("cannot write the output");
  return status;
} catch (const DispatcherStopped& error) {
  tell(error.what());
  return kExitJobFailed;
} catch (const std::exception& error) {
  tell(error.what());
  return kExitBadCall;
}

bool is_a_command(const std::string& word) {
  return !to_lower(word).ends_with(".json") &&
         why_not_runnable(word, Environment::current(), ".").empty();
}

std::vector<std::string> split_commas(const std::vector<std::string>& lists) {
  std::vector<std::string> items;
  for (const std::string& list : lists) {
    // The name of a sweep's job has commas of its own: train[lr=0.1,seed=2].
    bool in_brackets = false;
    items.emplace_back();
    for (const char letter : list) {
      if (letter == '[' || letter == ']') in_brackets = letter == '[';
      letter == ',' && !in_brackets ? void(items.emplace_back()) : items.back().push_back(letter);
    }
  }
  return items;
}

std::int64_t parse_option(const char* option, const std::string& text, std::int64_t least,
                          std::int64_t most) {
  const std::optional<std::int64_t> number = parse_integer_within(text, least, most);
  if (!number) fail("{} takes a whole number from {} to {}, not \"{}\"", option, least, most, text);
  return *number;
}

}  // namespace gpuherd
