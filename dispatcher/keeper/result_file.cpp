#include "gpuherd/dispatcher/keeper/result_file.hpp"

#include <fcntl.h>

#include <filesystem>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/json/document.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/encoding.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

constexpr const char* kName = "$GPUHERD_RESULT";

void read_result(int file, CommandEnded& outcome) {
  const auto refuse_above_limit = [](std::uint64_t bytes) {
    if (bytes > kMaxResultBytes)
      fail("it has {}, and the limit is {}", format_size(bytes), format_size(kMaxResultBytes));
  };
  const struct stat status = inspect(file);
  if (!S_ISREG(status.st_mode)) fail("{} is not a file", kName);
  refuse_above_limit(status.st_size);

  std::string text = normalize_text(read_to_end(file, kName, kMaxResultBytes));
  const bool had_non_finite = replace_non_finite(text);
  text = json_text(JsonDocument(kName, std::move(text)).root());
  // It may have gained a space after each comma.
  refuse_above_limit(text.size() * 2 / 3);
  outcome.result = std::move(text);
  if (had_non_finite)
    outcome.warnings.emplace_back("its result has null in place of NaN or Infinity");
}

}  // namespace

void take_result(const std::string& path, CommandEnded& outcome) {
  const Fd file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!file && errno == ENOENT) return;
  try {
    if (!file) fail_errno("cannot read {}", kName);
    read_result(file.get(), outcome);
  } catch (const Error& error) {
    const std::string_view what = error.what();
    outcome.warnings.push_back("its result was left out: " +
                               shortened(what.substr(0, what.find('\n')), 200));
  }
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

}  // namespace gpuherd
