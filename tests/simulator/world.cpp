#include "simulator/world.hpp"

#include <numeric>

namespace gpuherd::simulation {

TrueJob& World::invent(JobSpec& spec) {
  if (auto* command = std::get_if<CommandWork>(&spec.work)) {
    command->arguments = {command->call ? "python3" : std::to_string(jobs.size())};
    if (command->call) command->call->kwargs = fmt::format("{{{}}}", jobs.size());
  } else {
    std::get<KernelWork>(spec.work).size_hint = jobs.size();
  }
  return jobs.emplace_back();
}

TrueJob& World::recognize(const JobDescription& job) {
  const auto* command = std::get_if<CommandWork>(&job.spec.work);
  TrueJob& found =
      jobs.at(command == nullptr ? std::get<KernelWork>(job.spec.work).size_hint
                                 : std::stoull(command->call ? command->call->kwargs.substr(1)
                                                             : command->arguments.at(0)));
  give_id(found, job.id);
  return found;
}

void World::give_id(TrueJob& job, JobId id) {
  require(job.id == JobId{} || job.id == id, "job {} was stored again as {}", job.id.value,
          id.value);
  require(by_id.emplace(id, &job).first->second == &job, "id {} was given twice", id.value);
  job.id = id;
}

void World::begin_work(const TrueJob& job) const {
  const std::uint64_t id = job.id.value;
  require(!job.refused, "job {} runs, though its submission was refused", id);
  require(!job.cancel_confirmed, "job {} starts after its cancel was confirmed", id);
  require(!job.hold_confirmed, "job {} starts while it is held", id);
  const auto is_of_its_sweep = [&](const auto& process) {
    return by_id.at(process.first)->sweep == job.sweep;
  };
  require(
      job.max_running == 0 || std::ranges::count_if(processes, is_of_its_sweep) < job.max_running,
      "job {} starts beyond its sweep's limit", id);
  require(!job.work_done, "job {} starts after it has done its work", id);
  require(!processes.contains(job.id), "job {} starts while it still runs", id);
  for (const TrueJob* awaited : job.after) {
    require(awaited->work_done || awaited->may_be_cleaned, "job {} starts before job {} is done",
            id, awaited->id.value);
  }
}

void World::start_process(TrueJob& job, std::uint32_t attempt, Process process) {
  begin_work(job);
  require(job.attempts.emplace(attempt, std::nullopt).second, "attempt {} of job {} starts twice",
          attempt, job.id.value);
  require_room(process, fmt::format("job {}", job.id.value));
  processes[job.id] = std::move(process);
}

JobState World::end_process(JobId id) {
  const auto process = processes.extract(id);
  TrueJob& job = *by_id.at(process.key());
  JobState outcome = one_in(5) ? JobState::failed : JobState::succeeded;
  if (process.mapped().told_to_end && !one_in(4)) outcome = JobState::cancelled;
  job.attempts.rbegin()->second = outcome;
  job.work_done = outcome == JobState::succeeded;
  return outcome;
}

void World::reboot() {
  ++boots;
  for (const auto& [id, process] : std::exchange(processes, {}))
    by_id.at(id)->attempts.rbegin()->second = JobState::lost;
}

std::vector<std::uint64_t> World::bookings(DeviceIndex device) const {
  std::vector<std::uint64_t> bytes;
  const auto add = [&](const auto& some) {
    for (const auto& [id, process] : some) {
      if (!process.is_away && std::ranges::count(process.devices, device) > 0)
        bytes.push_back(process.memory);
    }
  };
  add(processes);
  add(warm);
  add(rivals);
  return bytes;
}

void World::require_room(const Process& process, std::string_view name) const {
  for (const DeviceIndex device : process.devices) {
    const std::vector<std::uint64_t> others = bookings(device);
    require(std::reduce(others.begin(), others.end(), process.memory) <= kCardMemory,
            "{} overbooks device {}", name, device);
  }
}

bool World::is_held_alone(DeviceIndex device) const {
  return std::ranges::count(bookings(device), kCardMemory) > 0;
}

}  // namespace gpuherd::simulation
