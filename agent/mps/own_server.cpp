#include "gpuherd/agent/mps/own_server.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "gpuherd/agent/mps/control.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/posix/process_tree.hpp"
#include "gpuherd/common/posix/tool.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/protocols/mps_protocol.hpp"

namespace gpuherd {
namespace {

using namespace std::chrono_literals;

constexpr const char* kLogVariable = "CUDA_MPS_LOG_DIRECTORY";
constexpr std::string_view kRecordPrefix = "server-";

// Empty if it is missing, another user's, or locked.
Fd lock_folder(const std::string& path) {
  Fd folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  const bool is_ours = folder && inspect(folder.get()).st_uid == geteuid() &&
                       flock(folder.get(), LOCK_EX | LOCK_NB) == 0;
  return is_ours ? std::move(folder) : Fd();
}

void end_server(const std::string& record, const std::string& folder) noexcept try {
  const MpsControl control(folder);
  // Their keepers are ending them, and need the daemon for that.
  const auto deadline = std::chrono::steady_clock::now() + 1min;
  while (!control.clients().value_or(std::vector<MpsControl::Client>()).empty() &&
         std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(200ms);
  control.quit();
  for (const pid_t pid : list_pids()) {
    if (variables_of(pid).get(kLogVariable) == folder && !wait_for_exit(pid, 5s))
      kill(pid, SIGKILL);
  }
  std::filesystem::remove_all(folder);
  unlink(record.c_str());
} catch (const std::exception&) {
  return;  // Its record stays for the next sweep.
}

}  // namespace

OwnServer::OwnServer(const std::string& records, const std::string& card) {
  const std::string token = random_token();
  record_ = path_under(records, std::string(kRecordPrefix) + token);
  folder_ = std::string(kOwnPipeFolders) + token;
  if (mkdir(folder_.c_str(), 0700) != 0) fail_errno("cannot create {}", folder_);
  lock_ = lock_folder(folder_);
  try {
    replace_file(record_, "");
    Environment variables = MpsControl(folder_).variables();
    variables.set(kLogVariable, folder_);
    variables.set("CUDA_VISIBLE_DEVICES", card);
    run_tool({.words = {kMpsControl, "-d"}, .environment = variables, .limit = 30s});
  } catch (const Error&) {
    end_server(record_, folder_);
    throw;
  }
}

OwnServer::~OwnServer() {
  end_server(record_, folder_);
}

void OwnServer::sweep(const std::string& records) {
  for (const std::string& name : list_folder(records)) {
    if (!name.starts_with(kRecordPrefix)) continue;
    const std::string folder = std::string(kOwnPipeFolders) + name.substr(kRecordPrefix.size());
    if (const Fd lock = lock_folder(folder)) end_server(path_under(records, name), folder);
    if (!file_exists(folder)) unlink(path_under(records, name).c_str());
  }
}

}  // namespace gpuherd
