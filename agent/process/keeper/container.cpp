#include "gpuherd/agent/process/keeper/container.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include <fmt/ranges.h>

#include "gpuherd/agent/process/keeper/command.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/shell/shell_text.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/job_environment.hpp"

namespace gpuherd {
namespace {

using Words = std::vector<std::string>;

// With the job's value, one of these would mislead the engine's own program.
bool steers_engine(std::string_view name) {
  return name.starts_with("LD_") || name.starts_with("XDG_") || name.starts_with("CONTAINERS_") ||
         is_among(name, {"PATH", "HOME", "TMPDIR", "CONTAINER_HOST", "DOCKER_HOST",
                         "DOCKER_CONTEXT", "DOCKER_CONFIG"});
}

Environment variables_inside(const RunCommand& command) {
  Environment inside = command.environment;
  std::erase_if(inside.entries, [](const std::string& entry) {
    const std::string name = entry.substr(0, entry.find('='));
    return describes_software(name) || !is_assignment(name + "=");
  });
  inside.set_all(command.container->own_variables);
  if (command.call) inside.set("GPUHERD_CALLS_ON_STDIO", "1");
  return inside;
}

Words for_apptainer(RunCommand& command, const std::set<std::string>& paths) {
  const ContainerOrder& container = *command.container;
  Words words{"apptainer", "--silent", "exec", "--cleanenv", "--no-eval", "--pwd", command.folder};
  // Root would otherwise keep all its capabilities inside.
  if (geteuid() == 0) words.emplace_back("--no-privs");
  if (!container.nvidia_cards.empty()) words.emplace_back("--nv");
  if (container.has_amd_cards) words.emplace_back("--rocm");
  for (const std::string& path : paths)
    words.insert(words.end(), {"--mount", fmt::format(R"(type=bind,"src={0}","dst={0}")", path)});
  for (const std::string& entry : variables_inside(command).entries) {
    const std::size_t equals = entry.find('=');
    command.environment.set("APPTAINERENV_" + entry.substr(0, equals), entry.substr(equals + 1));
  }
  words.push_back(container.image.reference);
  std::ranges::move(command.arguments, std::back_inserter(words));
  return words;
}

void add_cards(const ContainerOrder& container, Words& words, Environment& inside) {
  const Words& cards = container.nvidia_cards;
  if (cards.empty()) {
    inside.set("NVIDIA_VISIBLE_DEVICES", "void");
  } else if (container.image.engine == "docker") {
    words.insert(words.end(), {"--gpus", fmt::format("\"device={}\"", join(cards, ","))});
  } else {
    for (const std::string& card : cards)
      words.insert(words.end(), {"--device", "nvidia.com/gpu=" + card});
  }
  // The container has no other cards, and numbers its own from 0.
  Words numbers;
  while (numbers.size() < cards.size()) numbers.push_back(std::to_string(numbers.size()));
  if (!cards.empty()) inside.set("CUDA_VISIBLE_DEVICES", join(numbers, ","));
  if (container.has_amd_cards) words.insert(words.end(), {"--device", "/dev/kfd"});
  if (container.has_amd_cards || container.has_intel_cards)
    words.insert(words.end(), {"--device", "/dev/dri"});
}

Words for_podman_or_docker(RunCommand& command, const std::set<std::string>& paths) {
  const ContainerOrder& container = *command.container;
  const std::string& engine = container.image.engine;
  Environment inside = variables_inside(command);
  // With the host's namespaces it takes signals, shares memory and listens as any job does.
  Words words{engine,
              "run",
              "--rm",
              "--name",
              container.name_for(getpid()),
              "--pid=host",
              "--ipc=host",
              "--network=host",
              "--security-opt=label=disable",
              "--stop-timeout=0",
              "--log-driver=none",
              "--workdir",
              command.folder,
              "--entrypoint="};
  // What it wrote outside its mounts would be lost with the container.
  words.insert(words.end(), {"--read-only", "--tmpfs=/tmp:exec,mode=1777"});
  if (!inside.get("HOME")) inside.set("HOME", "/tmp");
  if (command.call || command.has_input) words.emplace_back("--interactive");
  if (command.has_terminal) words.emplace_back("--tty");
  if (engine == "docker") {
    // Its daemon starts the job, which so inherits nothing from the keeper.
    words.push_back(fmt::format("--user={}:{}", geteuid(), getegid()));
    if (container.has_own_cpus)
      words.push_back(fmt::format("--cpuset-cpus={}", fmt::join(command.limits.cpus, ",")));

    inside.set(kKeeperVariable, std::to_string(getpid()));
  }
  add_cards(container, words, inside);
  for (const std::string& path : paths) {
    if (path.find(':') != std::string::npos)
      throw StartFailure(fmt::format("{} cannot mount {}, which has a colon", engine, path),
                         EINVAL);
    words.insert(words.end(), {"--volume", fmt::format("{0}:{0}", path)});
  }
  // Other users can read a command line, so values go through the engine's own environment.
  for (const std::string& entry : inside.entries) {
    const std::string name = entry.substr(0, entry.find('='));
    if (!steers_engine(name)) command.environment.set(name, entry.substr(name.size() + 1));
    words.insert(words.end(), {"--env", steers_engine(name) ? entry : name});
  }
  words.push_back(container.image.reference);
  std::ranges::move(command.arguments, std::back_inserter(words));
  return words;
}

}  // namespace

void wrap_in_container(RunCommand& command, std::vector<std::string> folders) {
  // A warm process has a result file for each call.
  if (command.call) {
    folders.push_back(parent_of(command.result_file));
  } else {
    open_file(command.result_file, O_WRONLY | O_CREAT);
    folders.push_back(command.result_file);
  }
  std::set<std::string> paths(folders.begin(), folders.end());
  paths.insert(command.container->mounts.begin(), command.container->mounts.end());
  for (const std::string& path : paths) {
    // Docker would make a folder there, as root.
    if (!file_exists(path))
      throw StartFailure(path + " does not exist, and cannot be mounted", EINVAL);
  }
  command.arguments = command.container->image.needs_removal()
                          ? for_podman_or_docker(command, paths)
                          : for_apptainer(command, paths);
}

}  // namespace gpuherd
