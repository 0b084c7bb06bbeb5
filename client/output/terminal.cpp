#include "gpuherd/client/output/terminal.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <array>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/environment.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/escape.hpp"

namespace gpuherd {

namespace {

bool trusts_terminals = true;
int output_error = 0;

void flush_and_note_error() {
  if (std::fflush(stdout) != 0 || (std::ferror(stdout) != 0 && output_error == 0))
    output_error = errno != 0 ? errno : EIO;
}

}  // namespace

void distrust_terminals() {
  trusts_terminals = false;
}

Style style_of(JobState state) {
  switch (state) {
    case JobState::queued:
      return Style::plain;
    case JobState::running:
      return Style::bold;
    case JobState::succeeded:
      return Style::green;
    case JobState::cancelled:
    case JobState::skipped:
      return Style::yellow;
    default:
      return Style::red;
  }
}

bool is_terminal(std::FILE* stream) {
  return trusts_terminals && isatty(fileno(stream)) != 0 && environment_variable("TERM") != "dumb";
}

std::size_t terminal_width(std::FILE* stream) {
  winsize size{};
  return ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string styled(std::string_view text, Style style, std::FILE* stream) {
  constexpr std::array kCodes{0, 1, 2, 32, 33, 31};
  if (style == Style::plain || !is_terminal(stream) || environment_variable("NO_COLOR"))
    return std::string(text);
  return fmt::format("\x1b[{}m{}\x1b[0m", kCodes.at(static_cast<std::size_t>(style)), text);
}

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size())
    fail_errno("cannot write the output");
}

void print_to(const std::string& path, std::string_view text) {
  if (path == "-") return print(text);
  write_output_file(path, text);
}

void flush_output() {
  flush_and_note_error();
  if (output_error != 0) fail("cannot write the output: {}", errno_text(output_error));
}

void tell(std::string_view message) {
  flush_and_note_error();
  std::fputs(fmt::format("gpuherd: {}\n", printable_lines(message)).c_str(), stderr);
}

}  // namespace gpuherd
