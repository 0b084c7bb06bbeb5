#include "gpuherd/cluster/head.hpp"

#include <algorithm>
#include <ctime>
#include <set>

#include <fmt/chrono.h>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/jobfile/command_checks.hpp"
#include "gpuherd/common/jobfile/job_file.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {

void Head::on_offer(int rank, NodeOffer offer) {
  offers_[rank] = std::move(offer);
  if (std::cmp_less(offers_.size(), world_.size())) return;
  try {
    choose_leaders();
    begin();
  } catch (const Error& error) {
    refusal_ = error.what();
  }
}

// Each device goes to the first rank of its host that sees it, so none is booked twice, and ranks
// that Slurm has given different GPUs all take part.
void Head::choose_leaders() {
  std::map<std::string, std::set<std::string>> taken;
  std::set<std::string> told;
  for (auto& [rank, offer] : offers_) {
    const bool first_on_host = !taken.contains(offer.host);
    std::set<std::string>& on_host = taken[offer.host];
    std::erase_if(offer.devices,
                  [&](const Device& device) { return !on_host.insert(device.identity()).second; });
    for (const std::string& notice : offer.notices) {
      if (told.insert(notice).second) options_.on_notice(fmt::format("{}: {}", offer.host, notice));
    }
    if (!first_on_host && offer.devices.empty()) continue;
    leaders_.push_back(rank);
    nodes_.push_back(offer);
  }
}

void Head::begin() {
  submission_ = load_job_file(options_.job_file);
  std::ranges::for_each(submission_.warnings, options_.on_notice);
  std::ranges::for_each(check_commands(submission_.jobs, Environment::current()),
                        options_.on_notice);
  Coordinator coordinator(submission_, nodes_);
  const Journal& journal =
      journal_.emplace(options_.record_folder, submission_.jobs, options_.resume);
  for (JobId job{1}; job.value <= submission_.jobs.size(); ++job) {
    if (const ClusterOutcome* earlier = journal.earlier_success(job))
      coordinator.restore(job, *earlier);
  }
  if (options_.resume) {
    options_.on_notice(fmt::format("resuming: {} done already; {} changed since",
                                   counted(coordinator.tally()[JobState::succeeded], "job"),
                                   with_commas(journal.outdated())));
  }
  coordinator_.emplace(std::move(coordinator)).begin();
  // A job's position may change between runs, and must not lead it to another job's log.
  run_name_ = fmt::format("{:%Y%m%d-%H%M%S}", fmt::localtime(std::time(nullptr)));
  for (std::size_t node = 0; node < nodes_.size(); ++node) {
    Lead lead;
    for (const Device& device : nodes_[node].devices) lead.devices.push_back(device.identity());
    world_.send(leaders_[node], lead);
  }
}

void Head::assign(const Coordinator::Start& start, const KernelSource* kernel,
                  const std::string& log) {
  JobSpec job = submission_.jobs[start.job.value - 1];
  job.after.clear();
  job.retries = 0;
  const std::vector<const Device*> devices = devices_for(nodes_[start.node], job);
  if (!job.devices.empty() || devices.size() < nodes_[start.node].devices.size()) {
    job.devices.resize(devices.size());
    std::ranges::transform(devices, job.devices.begin(), &Device::identity);
  }
  Assignment assignment{start.job, {.groups = {{job.name, 1}}}};
  if (auto* command = std::get_if<CommandWork>(&job.work)) {
    command->on_behalf_of = {start.job, start.attempt, log};
  }
  if (kernel != nullptr) assignment.submission.kernels.push_back(*kernel);
  assignment.submission.jobs.push_back(std::move(job));
  world_.send(leaders_[start.node], std::move(assignment));
}

void Head::on_report(int rank, JobReport report) {
  if (!coordinator_ || !journal_) return;
  const std::size_t node = std::ranges::lower_bound(leaders_, rank) - leaders_.begin();
  for (const JobId job : coordinator_->on_attempt_ended(node, std::move(report)))
    journal_->record(coordinator_->outcome(job));
}

void Head::advance() {
  bool done = !refusal_.empty();
  if (coordinator_ && journal_) {
    for (const Coordinator::Start& start : coordinator_->decide()) {
      std::string& log = coordinator_->outcome(start.job).log;
      const JobSpec& job = submission_.jobs[start.job.value - 1];
      if (std::holds_alternative<CommandWork>(job.work)) {
        log = fmt::format("{}/{}.{}.log", journal_->logs(), start.job.value, run_name_);
      }
      assign(start, coordinator_->kernel_of(job), log);
    }
    done = coordinator_->tally().unfinished() == 0;
    journal_->sync(done);
    if (!done) options_.on_progress(coordinator_->tally());
  }
  if (!done || std::exchange(finished_, true)) return;
  for (int rank = 0; rank < world_.size(); ++rank) world_.send(rank, Finish{});
}

std::vector<ClusterOutcome> Head::take_outcomes() {
  if (!coordinator_) throw Error(refusal_);
  return coordinator_->take_outcomes();
}

}  // namespace gpuherd
