#include "gpuherd/cluster/head.hpp"

#include <algorithm>
#include <set>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/jobfile/command_checks.hpp"
#include "gpuherd/jobfile/job_file.hpp"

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
  Submission submission = load_job_file(options_.job_file);
  std::ranges::for_each(submission.warnings, options_.on_notice);
  std::ranges::for_each(check_commands(submission.jobs, Environment::current()),
                        options_.on_notice);
  queue_ = std::make_unique<BatchQueue>(std::move(submission), nodes_, options_, submitter_,
                                        [this](std::size_t node, const ClusterMessage& message) {
                                          world_.send(leaders_[node], message);
                                        });
  for (std::size_t node = 0; node < nodes_.size(); ++node) {
    Lead lead;
    for (const Device& device : nodes_[node].devices) lead.devices.push_back(device.identity());
    world_.send(leaders_[node], lead);
  }
}

std::size_t Head::node_of(int rank) const {
  return std::ranges::lower_bound(leaders_, rank) - leaders_.begin();
}

void Head::advance() {
  if (finished_) return;
  bool done = !refusal_.empty();
  if (queue_) {
    queue_->advance();
    done = queue_->is_done();
    if (!done) options_.on_progress(queue_->tally());
  }
  if (!done) return;
  finished_ = true;
  if (queue_) queue_->end();
  for (int rank = 0; rank < world_.size(); ++rank) world_.send(rank, Finish{});
}

void Head::end() {
  if (!queue_) throw Error(refusal_.empty() ? "the batch was ended before it began" : refusal_);
  if (!std::exchange(finished_, true)) queue_->end();
}

}  // namespace gpuherd
