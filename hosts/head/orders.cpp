#include "gpuherd/hosts/head/orders.hpp"

#include <filesystem>

#include "gpuherd/code/stand_ins.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/hosts/own_data.hpp"
#include "gpuherd/model/jobs/named_files.hpp"
#include "gpuherd/model/jobs/path_uses.hpp"

namespace gpuherd {

std::vector<std::string> folders_of(const JobSpec& job) {
  std::set<std::string> folders;
  for (const PathUse& use : path_uses_of(job)) folders.insert(parent_of(use.path));
  if (const auto* command = std::get_if<CommandWork>(&job.work)) folders.insert(command->folder);
  return {folders.begin(), folders.end()};
}

std::string why_no_journey(const JobSpec& job) {
  const auto* command = std::get_if<CommandWork>(&job.work);
  if (command == nullptr) return "a kernel's files are not copied";
  if (!command->runs_snapshot() || !command->code) return "--snapshot sends the code there";
  if (job.has_dependencies() && job.hosts.empty())
    return "it may need the files of the jobs before it; --hosts says that it does not";
  return "";
}

Journey journey_of(const JobDescription& job) {
  const auto& work = std::get<CommandWork>(job.spec.work);
  const std::string& root = work.code->root;
  Journey journey{.home = job.origin->submitter.environment.get("HOME").value_or("")};
  const std::set<std::string> overwritten = files_overwritten_by(work);
  std::set<std::string> named;
  for (const std::string& typed : files_named_by(job.spec).paths) {
    const std::string path = std::filesystem::path(typed).lexically_normal();
    struct stat status{};
    if (stat(path.c_str(), &status) != 0 || overwritten.contains(typed)) continue;
    named.insert(path);
    // A folder of the project gets a stand-in.
    if (S_ISREG(status.st_mode) ||
        (S_ISDIR(status.st_mode) && !(path + "/").starts_with(root + "/")))
      journey.named.push_back(
          {path, S_ISDIR(status.st_mode), static_cast<std::uint64_t>(status.st_size)});
  }
  ProjectData data = list_project_data(root, named);
  journey.stand_ins = std::move(data.stand_ins);
  journey.unlisted = std::move(data.unlisted);
  journey.samples = std::move(data.samples);
  journey.has_data_until = job.submitted_at * 1000;
  journey.takes_any_data = !job.spec.hosts.empty();
  add_digests(journey, root);
  return journey;
}

void join_gang(CommandWork& work, const GangPlace& place) {
  const std::string rank = std::to_string(place.rank);
  const std::string size = std::to_string(place.size);
  for (const char* name : {"NODE_RANK", "PET_NODE_RANK"}) work.variables.set(name, rank);
  for (const char* name : {"GPUHERD_NODES", "PET_NNODES"}) work.variables.set(name, size);
  if (!work.variables.get("PET_NPROC_PER_NODE"))
    work.variables.set("PET_NPROC_PER_NODE", std::to_string(std::max(work.gpus, 1U)));
  work.on_behalf_of->meeting = {rank, size, place.secret, join(place.addresses, ",")};
}

}  // namespace gpuherd
