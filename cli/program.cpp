#include "gpuherd/cli/program.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include <CLI/CLI.hpp>

#include "gpuherd/client/connection.hpp"
#include "gpuherd/client/output/terminal.hpp"
#include "gpuherd/client/queue.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/helper_programs.hpp"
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
  if (arguments.empty() || arguments[0] == "help") {
    arguments.erase(arguments.begin(), arguments.begin() + (arguments.empty() ? 0 : 1));
    arguments.emplace_back("--help");
  }
  const std::string word = arguments[0];
  const Command* chosen = find_command(word, commands);
  if (chosen != nullptr && word != "doctor") require_recent_kernel();
  if (chosen != nullptr && chosen->run == nullptr) hand_to_helper(word, std::move(arguments));

  CLI::App app("gpuherd runs kernels and commands on all the GPUs of a machine.", "gpuherd");
  app.set_version_flag("--version",
                       fmt::format("gpuherd {} ({})", version(), built_in_back_ends()));
  app.footer("`gpuherd COMMAND --help` explains a command; `man gpuherd` has more.");
  app.require_subcommand(1);
  if (chosen != nullptr) {
    CommandLine line(app, *app.add_subcommand(word, chosen->summary), std::move(arguments));
    return chosen->run(line);
  }
  for (const Command& command : commands) app.add_subcommand(command.name, command.summary);
  CommandLine(app, app, std::move(arguments)).parse();
  fail("the command comes first; see `gpuherd --help`");
}

}  // namespace

CommandLine& CommandLine::flag(const char* name, bool& set, const char* help) {
  app_.add_flag(name, set, help);
  return *this;
}

CommandLine& CommandLine::value(const char* name, const char* placeholder,
                                std::optional<std::string>& given, const char* help) {
  app_.add_option_function<std::string>(
          name, [&given](const std::string& text) { given = text; }, help)
      ->type_name(placeholder);
  return *this;
}

CommandLine& CommandLine::values(const char* name, const char* placeholder, Words& given,
                                 const char* help) {
  app_.add_option(name, given, help)->type_name(placeholder)->allow_extra_args(false);
  return *this;
}

CommandLine& CommandLine::operands(const char* name, Words& given, const char* help) {
  app_.add_option(name, given, help)->type_name("");
  operands_ = &given;
  return *this;
}

CommandLine& CommandLine::file(std::optional<std::string>& given, const char* help) {
  file_ = &given;
  return value("FILE", "", given, help);
}

CommandLine& CommandLine::command(std::optional<Words>& given) {
  command_ = &given;
  return *this;
}

CommandLine& CommandLine::footer(const std::string& text) {
  app_.footer(text);
  return *this;
}

void CommandLine::parse() {
  const auto dashes = std::ranges::find(words_, "--");
  const bool may_lack_dashes = command_ != nullptr && dashes == words_.end();
  try {
    program_.parse(Words(std::make_reverse_iterator(dashes), words_.rend()));
  } catch (const CLI::Success& request) {
    program_.exit(request);
    throw HelpShown();
  } catch (const CLI::ParseError& error) {
    if (may_lack_dashes) refuse_missing_dashes(words_, app_);
    fail("{}; {}see `gpuherd {}--help`", error.what(),
         may_lack_dashes ? "a command goes after \"--\"; " : "",
         &app_ != &program_ ? words_[0] + " " : "");
  }
  if (dashes == words_.end()) return;
  const Words rest(dashes + 1, words_.end());
  if (command_ != nullptr) {
    *command_ = rest;
  } else if (operands_ != nullptr) {
    operands_->insert(operands_->end(), rest.begin(), rest.end());
  } else if (file_ != nullptr && !rest.empty()) {
    if (*file_ || rest.size() > 1) fail("give one job file");
    *file_ = rest[0];
  }
}

int run_program(int argc, char** argv, const std::vector<Command>& commands) try {
  // Otherwise a socket would get the number of a closed standard stream, and pass for it.
  for (int stream = 0; stream <= 2; ++stream) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
  Connection::on_silence = tell;
  int status = 0;
  try {
    status = run_subcommand({argv + 1, argv + argc}, commands);
  } catch (const HelpShown&) {
    status = 0;
  }
  flush_output();
  // A network file system tells of a full quota only when the file is closed.
  if (const int copy = dup(STDOUT_FILENO); copy >= 0 && close(copy) != 0)
    fail_errno("cannot write the output");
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
