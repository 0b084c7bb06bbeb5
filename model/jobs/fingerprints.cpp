#include "gpuherd/model/jobs/fingerprints.hpp"

#include <algorithm>
#include <map>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/overloaded.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/sibling_index.hpp"

namespace gpuherd {
namespace {

// What the first release did not have adds nothing unless it is used.
std::string spelled(const ArrayUse& use) {
  if (use == ArrayUse{}) return "";
  return fmt::format(" halo {} rows {} {}{}{}{}{}", use.halo, use.rows_per_block, name_of(use.op),
                     use.wrap ? " wrap" : "",
                     use.first_row ? fmt::format(" first {}", *use.first_row) : "",
                     use.axis > 0 ? fmt::format(" axis {}", use.axis) : "",
                     use.start ? fmt::format(" start {}", use.start->bits) : "");
}

std::string spelled(const Scalar& scalar) {
  return fmt::format("{} {}{}{}", name_of(scalar.dtype), scalar.bits,
                     scalar.wide.empty() ? "" : " " + digest(scalar.wide),
                     scalar.is_step ? " step" : "");
}

std::string spelled(const Sequence& sequence) {
  return fmt::format("count {} {}", name_of(sequence.dtype), sequence.count);
}

std::string spelled(const LocalMemory& local) {
  return fmt::format("local {}", local.bytes);
}

std::string spelled(const FileArray& file) {
  return fmt::format("{} {} {} {}{}{}{}{}", static_cast<int>(file.role),
                     file.dtype ? name_of(*file.dtype) : "",
                     file.shape ? format_shape(*file.shape) : "", file.path, spelled(file.use),
                     file.offset ? fmt::format(" offset {}", *file.offset) : "",
                     file.to.empty() ? "" : " to " + file.to,
                     file.like ? fmt::format(" like {}", *file.like) : "");
}

std::string spelled(const BoundArray& named) {
  return fmt::format("{} {} {}{}", name_of(named.role), named.share.value, named.rows,
                     spelled(named.use));
}

// For a KernelWork, or the KernelCall of a step.
void spell_call(const auto& call, std::vector<std::string>& words) {
  words.push_back(call.kernel);
  for (const auto& argument : call.arguments)
    words.push_back(std::visit([](const auto& held) { return spelled(held); }, argument));
  for (const Constant& constant : call.constants) words.push_back("constant " + constant.name);
  // To ask for a split does not change what a job computes.
  Geometry geometry = call.geometry;
  if (geometry.split == Split::yes) geometry.split = Split::unstated;
  if (geometry != Geometry{}) {
    words.push_back(fmt::format("grid {} {} {} {} {}", format_shape(geometry.grid),
                                format_shape(geometry.block), geometry.rows_per_block,
                                geometry.shared_bytes, geometry.split != Split::no));
  }
}

void spell_steps(const StepList& list, std::vector<std::string>& words) {
  for (const Step& step : list.steps) {
    std::visit(Overloaded{[&](const KernelCall& call) { spell_call(call, words); },
                          [&](const Swap& swap) {
                            words.push_back(fmt::format("swap {} {}", swap.one, swap.other));
                          }},
               step);
  }
  words.push_back(fmt::format("repeat {}", list.repeat));
  if (list.until)
    words.push_back(fmt::format("until {} {}", list.until->array, list.until->below_bits));
}

}  // namespace

// Spelled out, and not encoded, so that a later version gives the same job the same fingerprint.
std::string what_it_does(const JobSpec& job) {
  if (const auto* command = std::get_if<CommandWork>(&job.work)) {
    std::vector<std::string> words = command->words();
    if (const std::optional<PythonCall>& call = command->call)
      words.insert(words.end(), {"--call", call->function, call->init, call->kwargs});
    if (!command->container.empty()) words.insert(words.end(), {"--container", command->container});
    if (command->nodes > 1) words.insert(words.end(), {"--nodes", std::to_string(command->nodes)});
    return fmt::format("{}\n{}\n{}\n{}", shell_line(words), shell_line(command->variables.entries),
                       shell_word(command->folder), command->gpus);
  }
  const auto& work = std::get<KernelWork>(job.work);
  std::vector<std::string> words;
  spell_call(work, words);
  if (work.steps) spell_steps(*work.steps, words);
  if (work.verify) words.emplace_back("verify");
  return shell_line(words);
}

bool lacks_an_output(const JobSpec& job) {
  const auto* work = std::get_if<KernelWork>(&job.work);
  return work != nullptr && std::ranges::any_of(work->arguments, [](const Argument& argument) {
           const auto* file = std::get_if<FileArray>(&argument);
           return file != nullptr && !file->written_to().empty() &&
                  !file_exists(file->written_to());
         });
}

void Fingerprints::add(const Submission& submission, const std::vector<std::size_t>& order) {
  const std::size_t first = prints_.size();
  for (const JobSpec& job : submission.jobs) {
    const std::string print = digest(what_it_does(job));
    prints_.push_back(print + std::to_string(twins_[print]++));
  }

  SiblingIndex siblings(submission);
  std::map<Dependency, std::string> of_awaited;
  const auto print_of = [&](const Dependency& dependency) -> const std::string& {
    const auto [awaited, is_new] = of_awaited.try_emplace(dependency);
    for (const JobRange& run : is_new ? ids_of(dependency, siblings, {first + 1}) : JobRanges()) {
      std::string of_run;
      for (JobId member = run.first; member <= run.last; ++member)
        of_run = digest(of_run.append(of(member)));
      awaited->second += of_run;
    }
    return awaited->second;
  };
  for (const std::size_t job : order) {
    std::string& print = prints_[first + job];
    for (const Dependency& dependency : submission.jobs[job].after) print += print_of(dependency);
    for (const Dependency& dependency : submission.jobs[job].after_any)
      print += "any" + print_of(dependency);
    print = digest(print);
  }
}

bool does_the_same(JobSpec one, const JobSpec& other) {
  auto* command = std::get_if<CommandWork>(&one.work);
  if (command == nullptr) return what_it_does(one) == what_it_does(other);
  const auto& others = std::get<CommandWork>(other.work);
  command->gpus = others.gpus;
  command->nodes = others.nodes;
  return command->shell == others.shell && what_it_does(one) == what_it_does(other);
}

JobRanges ids_of(const Dependency& dependency, SiblingIndex& siblings, JobId first) {
  if (const auto* ids = std::get_if<JobRange>(&dependency)) return {*ids};
  JobRanges ids;
  for (const Siblings& run : siblings.runs_of(std::get<Siblings>(dependency)))
    ids.push_back({{first.value + run.first}, {first.value + run.last}});
  return ids;
}

}  // namespace gpuherd
