#include "gpuherd/cli/doctor/system.hpp"

#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <regex>

#include <fmt/core.h>

#include "gpuherd/cli/all_users.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/posix/process_tree.hpp"
#include "gpuherd/common/posix/tool.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/common/version.hpp"

namespace gpuherd {
namespace {

// The last one counts, and the files of the folder come after the main one.
bool kills_at_logout() {
  const std::string main = "/etc/systemd/logind.conf";
  std::vector<std::string> files{main};
  for (const std::string& name : list_folder(main + ".d"))
    files.push_back(path_under(main + ".d", name));
  const std::regex setting(R"(\s*KillUserProcesses\s*=\s*(\w+)\s*)");
  bool kills = false;
  for (const std::string& file : files) {
    if (access(file.c_str(), R_OK) != 0) continue;
    for (const std::string& line : split(read_file(file, kMiB), '\n')) {
      if (std::smatch found; std::regex_match(line, found, setting))
        kills = is_among(to_lower(found.str(1)), {"yes", "true", "on", "1"});
    }
  }
  return kills;
}

// Empty if it cannot be run, or fails.
std::string output_of(std::vector<std::string> words) try {
  return std::string(trim(run_tool({.words = std::move(words),
                                    .environment = Environment::current(),
                                    .limit = std::chrono::seconds(20)})));
} catch (const Error&) {
  return "";
}

}  // namespace

bool check_kernel(Findings& findings) try {
  require_recent_kernel();
  utsname system{};
  uname(&system);
  findings.ok("system",
              fmt::format("gpuherd {} on Linux {}, {}, with {}", version(), system.release,
                          system.machine, counted(allowed_cpu_count(), "core")));
  return true;
} catch (const Error& error) {
  findings.fault("system", error.what());
  return false;
}

bool check_state_folder(const StateFolder& folder, Findings& findings) try {
  constexpr const char* kSubject = "state folder";
  const std::map<std::uint32_t, const char*> remote{
      {NFS_SUPER_MAGIC, "NFS"}, {0x0BD00BD0, "Lustre"}, {0x47504653, "GPFS"},
      {0x19830326, "BeeGFS"},   {0x00C36400, "Ceph"},   {0xFF534D42, "SMB"},
      {0xFE534D42, "SMB"}};
  folder.prepare();
  struct statfs status{};
  statfs(folder.path().c_str(), &status);
  const std::uint64_t free = status.f_bavail * static_cast<std::uint64_t>(status.f_bsize);
  const std::string advice = "; set GPUHERD_HOME to a folder on a local disk";
  if (status.f_blocks > 0 && free < 16 * kMiB) {
    findings.fault(kSubject,
                   fmt::format("{} has only {} free; make room", folder.path(), format_size(free)));
  } else if (status.f_type == TMPFS_MAGIC) {
    findings.note(kSubject, folder.path() + " is in memory, so a reboot loses the queue" + advice);
  } else if (const auto kind = remote.find(static_cast<std::uint32_t>(status.f_type));
             kind != remote.end()) {
    findings.note(kSubject, fmt::format("{} is on {}, so each job waits for its server{}",
                                        folder.path(), kind->second, advice));
  } else {
    findings.ok(kSubject, fmt::format("{} has {} free", folder.path(), format_size(free)));
  }
  return true;
} catch (const Error& error) {
  findings.fault("state folder", error.what());
  return false;
}

void check_lingering(Findings& findings) {
  if (!kills_at_logout()) return findings.ok("logging out", "jobs go on");
  const bool lingers = file_exists("/var/lib/systemd/linger/" + name_of_user(geteuid()));
  if (lingers && output_of({"systemctl", "--user", "is-active", "gpuherd"}) == "active")
    return findings.ok("logging out", "jobs go on, under the service");
  findings.note("logging out",
                "systemd then ends your jobs; run `loginctl enable-linger` and `systemctl --user "
                "enable --now gpuherd`");
}

void check_arbiter(Findings& findings) {
  if (!file_exists(ArbiterPlaces::from_environment().socket))
    return findings.ok("arbiter", "there is none");
  try {
    findings.ok("arbiter",
                "it shares " + counted(ask_arbiter(GetMachine{}).devices.size(), "device"));
  } catch (const Error& error) {
    findings.fault("arbiter",
                   fmt::format("{}; an administrator has to upgrade or restart gpuherd-arbiter",
                               error.what()));
  }
}

void check_other_versions(Findings& findings) {
  const std::vector<std::string> command = split(output_of({"gpuherd", "--version"}), ' ');
  const std::string package =
      output_of({"python3", "-c", "import gpuherd; print(gpuherd.__version__)"});
  for (const auto& [what, other] :
       {std::pair("the gpuherd in your PATH", command.size() > 1 ? command[1] : ""),
        {"python3's gpuherd", package}}) {
    if (!other.empty() && other != version())
      findings.note(
          "versions",
          fmt::format("{} is {}, and this is {}; they cannot share a queue, so upgrade the older",
                      what, other, version()));
  }
}

}  // namespace gpuherd
