#include "gpuherd/common/posix/tool.hpp"

#include <sys/mman.h>

#include <csignal>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/poll.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

Fd file_in_memory() {
  Fd file(memfd_create("gpuherd-tool", MFD_CLOEXEC));
  if (!file) fail_errno("cannot create a file in memory");
  return file;
}

std::string last_bytes(const Fd& file, std::uint64_t most) {
  const std::uint64_t size = inspect(file.get()).st_size;
  return read_text_at(file.get(), std::min(size, most), size - std::min(size, most), "its output");
}

}  // namespace

ToolOutput try_tool(const ToolCall& call) {
  constexpr std::uint64_t kLongestComplaint = 400;
  const std::string& name = call.words.at(0);
  const std::optional<std::string> program = find_program(name, call.environment, call.folder);
  if (!program) fail("{} is not installed", name);
  const Fd input = file_in_memory();
  const Fd output = file_in_memory();
  const Fd errors = file_in_memory();
  write_at(input.get(), std::as_bytes(std::span(call.input)), 0, "its input");
  const Process child = start_child({.program = *program,
                                     .arguments = call.words,
                                     .environment = call.environment,
                                     .descriptors = {input.get(), output.get(), errors.get()},
                                     .folder = call.folder,
                                     .group = SpawnRequest::Group::own_group});
  const auto deadline = std::chrono::steady_clock::now() + call.limit;
  for (pollfd ended{child.fd(), POLLIN, 0}; !poll_until({&ended, 1}, deadline);) {
    if (std::chrono::steady_clock::now() < deadline) continue;
    kill(-child.pid(), SIGKILL);
    child.reap();
    fail("{} took more than {}", name, format_duration(call.limit));
  }
  return {child.reap(), last_bytes(output, UINT64_MAX),
          std::string(trim(last_bytes(errors, kLongestComplaint)))};
}

std::string run_tool(const ToolCall& call) {
  ToolOutput output = try_tool(call);
  if (output.wait_status != 0)
    fail("{} {}: {}", file_name_of(call.words[0]), describe_exit(output.wait_status),
         output.complaint);
  return std::move(output.text);
}

}  // namespace gpuherd
