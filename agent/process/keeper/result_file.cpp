#include "gpuherd/agent/process/keeper/result_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/encoding.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/model/jobs/result_lines.hpp"

namespace gpuherd {
namespace {

constexpr const char* kName = "$GPUHERD_RESULT";

// Only the two ends of the file are read, since a line for each step can make it long.
std::string read_result(int file) {
  const struct stat status = inspect(file);
  if (!S_ISREG(status.st_mode)) fail("{} is not a file", kName);
  const std::uint64_t size = status.st_size;
  const std::string head =
      normalize_text(read_text_at(file, std::min(size, kMaxResultBytes), 0, kName));
  const std::string_view start = trim(head);
  if (start.empty() && size <= kMaxResultBytes) return "";

  const auto refuse_as_too_large = [](std::uint64_t bytes) {
    fail("it has {}, and the limit is {}", format_size(bytes), format_size(kMaxResultBytes));
  };
  const std::size_t first_end = start.find('\n');
  const bool has_lines =
      first_end != std::string_view::npos && is_result(start.substr(0, first_end));
  if (size <= kMaxResultBytes) {
    const bool is_whole = !has_lines || is_result(head);
    return as_result(is_whole ? head : start.substr(start.rfind('\n') + 1));
  }
  if (!has_lines) refuse_as_too_large(size);
  const std::string tail = read_text_at(file, kMaxResultBytes, size - kMaxResultBytes, kName);
  const std::size_t last_start = trim(tail).rfind('\n');
  if (last_start == std::string_view::npos) refuse_as_too_large(size);
  return as_result(trim(tail).substr(last_start + 1));
}

}  // namespace

void take_result(const RunCommand& command, CommandEnded& outcome) {
  if (!outcome.result.empty()) return;
  const Fd file(open(command.result_file.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!file && errno == ENOENT) return;
  try {
    if (!file) fail_errno("cannot read {}", kName);
    outcome.result = read_result(file.get());
  } catch (const Error& error) {
    // A job that is ended may be in the middle of a line.
    if (outcome.cause != CommandEnded::Cause::own_accord)
      outcome.result = latest_result_in(command.result_file);
    if (!outcome.result.empty()) return;
    const std::string_view what = error.what();
    outcome.fail_because(fmt::format("its result cannot be taken: {}; the file is kept as {}",
                                     shortened(what.substr(0, what.find('\n')), 200),
                                     command.result_file));
  }
}

std::optional<std::uint64_t> size_to_keep(const RunCommand& command, const CommandEnded& outcome) {
  struct stat status{};
  if (stat(command.result_file.c_str(), &status) != 0) return std::nullopt;
  const std::uint64_t size = status.st_size;
  if (size > kMaxResultBytes || (size > 0 && outcome.result.empty())) return size;
  return size == 0 || curve_in(command.result_file) == std::vector{outcome.result} ? 0 : size;
}

}  // namespace gpuherd
