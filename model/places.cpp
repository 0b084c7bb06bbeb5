#include "gpuherd/model/places.hpp"

#include <fcntl.h>
#include <pwd.h>

#include <array>
#include <climits>
#include <filesystem>
#include <vector>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/environment.hpp"
#include "gpuherd/common/posix/file.hpp"

namespace gpuherd {
namespace {

std::string user_folder(const char* xdg_variable, std::string_view under_home) {
  if (const auto folder = environment_variable(xdg_variable)) return *folder + "/gpuherd";
  std::optional<std::string> home = environment_variable("HOME");
  if (!home) {
    const passwd* user = getpwuid(geteuid());
    home = user != nullptr ? user->pw_dir : "/";
  }
  return path_under(*home, under_home) + "/gpuherd";
}

}  // namespace

StateFolder::StateFolder(const std::string& path)
    : path_(path.starts_with('/') ? path : path_under(current_folder(), path)) {}

StateFolder StateFolder::from_environment() {
  if (const auto home = environment_variable("GPUHERD_HOME")) return StateFolder(*home);
  std::string path = user_folder("XDG_STATE_HOME", ".local/state") + "/" + host_name();
  if (const std::string allocation = batch_allocation(); !allocation.empty())
    path += "-" + allocation;
  return StateFolder(path);
}

void StateFolder::prepare() const {
  make_folder(path_, 0700);
  const Fd folder = open_file(path_, O_RDONLY | O_DIRECTORY);
  const struct stat status = inspect(folder.get());
  if (status.st_uid != geteuid() || (status.st_mode & S_ISVTX) != 0) {
    fail("{} is shared or belongs to another user; set GPUHERD_HOME to a folder of your own",
         path_);
  }
  if ((status.st_mode & 077) != 0 && fchmod(folder.get(), 0700) != 0) {
    fail_errno("cannot make {} private", path_);
  }
  for (const std::string& part : {keepers(), kernel_cache(), logs()}) make_folder(part, 0700);
}

void StateFolder::remove() const {
  std::error_code ignored;
  for (const std::string& part :
       {keepers(), keeper_count(), socket(), kernel_cache(), logs(), lock(), database(),
        database() + "-wal", database() + "-reserve", dispatcher_log(), dispatcher_log() + ".old",
        path_ + "/settings.json", copies() + ".lock", mps()}) {
    std::filesystem::remove_all(part, ignored);
  }
  rmdir(copies().c_str());
  rmdir(path_.c_str());
}

std::string StateFolder::file_of(JobId job, std::string_view ending) const {
  return fmt::format("{}/{}.{}", logs(), job.value, ending);
}

std::string StateFolder::settings() const {
  std::string own = path_ + "/settings.json";
  if (file_exists(own)) return own;
  return user_folder("XDG_CONFIG_HOME", ".config") + "/settings.json";
}

std::string batch_allocation() {
  if (const auto job = environment_variable("SLURM_JOB_ID")) return "slurm-" + *job;
  if (const auto job = environment_variable("PBS_JOBID")) return "pbs-" + *job;
  // The jobs of an LSF array share their id.
  if (const auto job = environment_variable("LSB_JOBID"))
    return fmt::format("lsf-{}-{}", *job, environment_variable("LSB_JOBINDEX").value_or("0"));
  return "";
}

ArbiterPlaces ArbiterPlaces::from_environment() {
  const std::optional<std::string> given = environment_variable("GPUHERD_ARBITER");
  if (!given) return {};
  const std::string folder = path_under(current_folder(), *given);
  return {folder + "/socket", folder + "/state", folder + "/settings.json"};
}

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  if (gethostname(name.data(), HOST_NAME_MAX) != 0) fail_errno("cannot read the host name");
  return name.data();
}

}  // namespace gpuherd
