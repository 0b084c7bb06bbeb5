#include "gpuherd/hosts/login.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <memory>
#include <thread>

#include "gpuherd/code/git.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/socket.hpp"
#include "gpuherd/common/posix/tool.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

void copy_stream(int from, int to) {
  std::vector<char> block(256 * kKiB);
  for (ssize_t got = 0;
       (got = read(from, block.data(), block.size())) > 0 || (got < 0 && errno == EINTR);) {
    for (ssize_t at = 0; at < got;) {
      const ssize_t put = write(to, block.data() + at, got - at);
      if (put < 0 && errno != EINTR) return;
      at += std::max<ssize_t>(put, 0);
    }
  }
}

}  // namespace

Environment login_environment() {
  const std::string mark = random_token();
  // Every shell takes -l by itself, and commands from its input.
  const ToolOutput output = try_tool({.words = {environment_variable("SHELL").value_or("sh"), "-l"},
                                      .environment = Environment::current(),
                                      .folder = ".",
                                      .input = fmt::format("echo {0}; env -0; echo {0}\n", mark),
                                      .limit = std::chrono::minutes(1)});
  const std::size_t start = output.text.find(mark + '\n');
  const std::size_t end = output.text.rfind(mark);
  if (start == std::string::npos || end == start)
    fail("its login shell does not take commands: {}", output.complaint);
  return {
      split_at_zeros(std::string_view(output.text).substr(0, end).substr(start + mark.size() + 1))};
}

Fd take_over_streams() {
  // srun gives its output a terminal.
  if (termios modes{}; tcgetattr(STDOUT_FILENO, &modes) == 0) {
    cfmakeraw(&modes);
    tcsetattr(STDOUT_FILENO, TCSANOW, &modes);
  }
  auto [ours, theirs] = socket_pair();
  const auto relay = std::make_shared<Fd>(std::move(theirs));
  std::thread([relay, input = duplicate(STDIN_FILENO)] {
    copy_stream(input.get(), relay->get());
    shutdown(relay->get(), SHUT_RDWR);
  }).detach();
  std::thread([relay, output = duplicate(STDOUT_FILENO)] {
    copy_stream(relay->get(), output.get());
    shutdown(relay->get(), SHUT_RDWR);
  }).detach();
  const Fd nothing = open_file("/dev/null", O_RDWR);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO}) dup2(nothing.get(), stream);
  return std::move(ours);
}

}  // namespace gpuherd
