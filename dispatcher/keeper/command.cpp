#include "gpuherd/dispatcher/keeper/command.hpp"

#include <fcntl.h>
#include <sys/resource.h>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {

bool StartFailure::is_shortage() const {
  return cause_ == EAGAIN || cause_ == ENOMEM || cause_ == EMFILE || cause_ == ENFILE ||
         cause_ == ENOSPC;
}

int StartFailure::exit_code() const {
  return cause_ == ENOENT ? 127 : 126;
}

Fd open_log(const RunCommand& command) {
  constexpr int kFlags = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC;
  Fd log(open(command.log.c_str(), kFlags, 0600));
  if (!log && errno == ENOENT && mkdir(parent_of(command.log).c_str(), 0700) == 0) {
    log = Fd(open(command.log.c_str(), kFlags, 0600));
  }
  if (!log)
    throw StartFailure(fmt::format("cannot open {}: {}", command.log, errno_text(errno)), ENOSPC);
  return log;
}

pid_t start_command(const RunCommand& command, std::span<const int> streams) {
  const std::string name = shortened(command.arguments.at(0), 200);
  const auto program = find_program(command.arguments[0], command.environment, command.folder);
  if (!program) throw StartFailure(fmt::format("{}: command not found", name), ENOENT);

  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = std::min<rlim_t>(command.most_open_files, files.rlim_max);
  setrlimit(RLIMIT_NOFILE, &files);
  umask(command.umask);

  SpawnRequest request{*program,
                       command.arguments,
                       command.environment,
                       {streams.begin(), streams.end()},
                       command.folder,
                       SpawnRequest::Group::own_group};
  while (true) {
    try {
      return spawn(request);
    } catch (const SpawnError& error) {
      if (error.code() != ENOEXEC || request.program == "/bin/sh") {
        const bool no_folder = !file_exists(command.folder + "/.");
        throw StartFailure(no_folder
                               ? fmt::format("its folder {} does not exist", command.folder)
                               : fmt::format("cannot run {}: {}", name, errno_text(error.code())),
                           error.code());
      }
      // A script without a #! line, which shells run themselves.
      request.arguments[0] = std::exchange(request.program, "/bin/sh");
      request.arguments.insert(request.arguments.begin(), "sh");
    }
  }
}

std::string end_of_output(const std::string& log) {
  constexpr std::uint64_t kMostBytes = 600;
  constexpr std::size_t kMostLines = 5;
  try {
    const Fd file = open_file(log, O_RDONLY);
    const std::uint64_t size = inspect(file.get()).st_size;
    std::vector<std::string> lines = split(
        trim(read_text_at(file.get(), kMostBytes, size - std::min(size, kMostBytes), log)), '\n');
    if (lines.size() > kMostLines) lines.erase(lines.begin(), lines.end() - kMostLines);
    return join(lines, "\n");
  } catch (const Error&) {
    return "";
  }
}

std::uint64_t bound_log(int log, std::uint64_t most_bytes) {
  const std::uint64_t size = inspect(log).st_size;
  if (size <= most_bytes) return size;
  // The start stays, since that is where a program says what it is about to do. Whole blocks only:
  // a part of one would be left as zeros.
  const std::uint64_t block = inspect(log).st_blksize;
  const std::uint64_t from = most_bytes / 4 / block * block;
  const std::uint64_t length = (size - most_bytes) / block * block;
  const int punched = fallocate(log, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                static_cast<off_t>(from), static_cast<off_t>(length));
  return punched == 0 ? size - length : size;
}

}  // namespace gpuherd
