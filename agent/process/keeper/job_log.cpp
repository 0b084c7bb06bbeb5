#include "gpuherd/agent/process/keeper/job_log.hpp"

#include <fcntl.h>

#include <array>
#include <filesystem>

#include "gpuherd/agent/process/keeper/command.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/redraws.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/command_outcome.hpp"
#include "gpuherd/model/jobs/log_file.hpp"

namespace gpuherd {
namespace {

constexpr std::size_t kPipeBytes = 64 * kKiB;

Fd open_log(const std::string& path, mode_t mode) {
  constexpr int kFlags = O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC;
  Fd log(open(path.c_str(), kFlags, mode));
  if (std::error_code in_errno; !log && errno == ENOENT) {
    std::filesystem::create_directories(parent_of(path), in_errno);
    errno = in_errno.value();
    if (!in_errno) log = Fd(open(path.c_str(), kFlags, mode));
  }
  if (!log) {
    const int cause = errno;
    throw StartFailure(fmt::format("cannot open its log {}: {}", path, errno_text(cause)), cause);
  }
  if (!S_ISREG(inspect(log.get()).st_mode))
    throw StartFailure(fmt::format("its log {} is not a file", path), EINVAL);
  return log;
}

std::string last_lines(std::string_view output) {
  // The keeper's record is one page.
  constexpr std::size_t kMostBytes = 600;
  constexpr std::size_t kMostLines = 5;
  std::vector<std::string> lines = settled_lines(output);
  if (lines.size() > kMostLines) lines.erase(lines.begin(), lines.end() - kMostLines);
  const std::string text = join(lines, "\n");
  return std::string(trim(text.substr(text.size() - std::min(text.size(), kMostBytes))));
}

}  // namespace

JobLog::JobLog(const RunCommand& command, Fd& outlet, Opening opening)
    : path_(command.log),
      attempt_(command.environment.get("GPUHERD_ATTEMPT").value_or("")),
      job_(command.environment.get("GPUHERD_JOB_ID").value_or("")),
      users_umask_(command.log_is_users ? std::optional(command.umask) : std::nullopt),
      outlet_(outlet),
      most_bytes_(command.most_log_bytes),
      flushes_(command.flushes_log) {
  if (opening == Opening::at_once || file_exists(path_)) open();
}

void JobLog::open() {
  umask(users_umask_.value_or(077));
  file_ = open_log(path_, 0666);
  // Ids start over when a queue is lost, and then this is some other job's output.
  if (!users_umask_ && attempt_ == "1" && inspect(file_.get()).st_size > 0)
    std::ignore = ftruncate(file_.get(), 0);
  if (inspect(file_.get()).st_size > 0 && !attempt_.empty())
    note(fmt::format("{}attempt {}", users_umask_ ? "job " + job_ + ", " : "", attempt_));
}

void JobLog::note(std::string_view text) {
  const off_t size = file_ ? inspect(file_.get()).st_size : 0;
  char last = '\n';
  if (size > 0) std::ignore = pread(file_.get(), &last, 1, size - 1);
  append(fmt::format("{}[gpuherd: {}]\n", last == '\n' ? "" : "\n", text));
}

bool JobLog::copy_some() {
  static std::array<char, kPipeBytes> block;
  const ssize_t got = outlet_ ? read(outlet_.get(), block.data(), block.size()) : -1;
  if (got == 0) outlet_.reset();
  if (got <= 0) return false;
  const std::string_view bytes(block.data(), got);
  append(bytes);
  if (latest_.size() > 2 * kPipeBytes) latest_.erase(0, latest_.size() - kPipeBytes);
  latest_ += bytes;
  bytes_since_check_ += bytes.size();
  if (bytes_since_check_ > kMiB) keep_within_limit();
  return true;
}

void JobLog::append(std::string_view bytes) {
  try {
    if (!file_) open();
  } catch (const StartFailure& failure) {
    write_error_ = failure.cause();
    return;
  }
  while (!bytes.empty()) {
    const ssize_t put = write(file_.get(), bytes.data(), bytes.size());
    if (put < 0) {
      write_error_ = errno;
      return;
    }
    bytes.remove_prefix(put);
  }
}

std::uint64_t JobLog::keep_within_limit() {
  bytes_since_check_ = 0;
  return !file_ || users_umask_ ? 0 : trim_log(file_.get(), most_bytes_);
}

void JobLog::finish(CommandEnded& outcome) {
  // Bounded, since a process outside the job may have been handed the pipe.
  constexpr int kMostReads = 1024;
  for (int reads = 0; reads < kMostReads && copy_some(); ++reads) continue;
  // A network file system tells of a full quota only now.
  if (flushes_ && file_ && fdatasync(file_.get()) != 0 && errno != EINVAL) write_error_ = errno;
  if (outcome.wait_status != 0) {
    outcome.output_tail = last_lines(latest_);
    // A call that has raised has its own account, and its log may tell of errors that it survived.
    outcome.log_tells_of_full_gpu = !outcome.stays_warm && tells_of_full_gpu(latest_);
  }
  if (write_error_ != 0 && users_umask_) {
    outcome.fail_because(fmt::format("cannot write its log {}: {}", shortened(path_, 300),
                                     errno_text(write_error_)));
  } else if (write_error_ != 0) {
    outcome.warnings.push_back("lost some of its output: " + errno_text(write_error_));
  }
  outcome.log_bytes = keep_within_limit();
}

}  // namespace gpuherd
