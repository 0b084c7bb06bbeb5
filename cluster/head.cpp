#include "gpuherd/cluster/head.hpp"

#include <utility>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

constexpr Seconds kLookPeriod{1};
// An agent tells its status every second.
constexpr Seconds kLongestSilence{15};

NodeId node_of(int rank) {
  return {static_cast<std::uint64_t>(rank) + 1};
}

}  // namespace

void Head::on_offer(int rank, NodeOffer offer) {
  offers_[rank] = std::move(offer);
  if (std::cmp_less(offers_.size(), world_.size())) return;
  try {
    server_.emplace(loop_, folder_, choose_nodes(), options_, submitter_,
                    [this](NodeId node, const AgentMessage& message) {
                      world_.send(static_cast<int>(node.value - 1), message);
                    });
  } catch (const std::runtime_error& error) {
    refusal_ = error.what();
  }
}

// Each device goes to the first rank of its host that sees it, so none is booked twice, and ranks
// that Slurm has given different GPUs all take part.
std::map<NodeId, NodeOffer> Head::choose_nodes() {
  std::map<NodeId, NodeOffer> nodes;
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
    Lead lead;
    for (const Device& device : offer.devices) lead.devices.push_back(device.identity());
    world_.send(rank, lead);
    offer.time_left = offers_.at(0).time_left;
    nodes[node_of(rank)] = offer;
    // Its drivers may take long to start.
    heard_at_[rank] = EventLoop::now() + std::chrono::minutes(2);
  }
  return nodes;
}

void Head::on_report(JobReport report) {
  if (server_) server_->nodes().on_report(std::move(report), EventLoop::now());
}

void Head::on_status(int rank, NodeStatus status) {
  if (!server_ || !heard_at_.contains(rank)) return;
  heard_at_[rank] = EventLoop::now();
  server_->nodes().on_status(node_of(rank), std::move(status));
}

void Head::watch_nodes() {
  const Time now = EventLoop::now();
  // After a long turn of its own, what the nodes have sent meanwhile may not have arrived yet.
  const bool was_busy = now > next_look_ + kLookPeriod;
  next_look_ = now + kLookPeriod;
  for (auto next = heard_at_.begin(); next != heard_at_.end();) {
    const auto [rank, heard_at] = *next++;
    world_.send(rank, Heartbeat{});
    if (was_busy) heard_at_[rank] = std::max(heard_at, now);
    if (was_busy || now < heard_at + kLongestSilence) continue;
    const std::string why = fmt::format("rank {} on {} has been silent for {}", rank,
                                        offers_.at(rank).host, format_duration(kLongestSilence));
    options_.on_notice(why + (rank == 0 ? "; --resume carries on" : "; going on without it"));
    // It may only have been stopped, and must not carry on beside a retry of its jobs.
    world_.send(rank, Dismissed{});
    world_.give_up_on(rank);
    heard_at_.erase(rank);
    server_->nodes().remove_node(node_of(rank),
                                 why + "; `gpuherd retry` or --resume runs it again");
  }
}

void Head::advance() {
  if (finished_) return;
  bool done = !refusal_.empty();
  if (server_) {
    const bool is_look_due = EventLoop::now() >= next_look_;
    if (is_look_due) watch_nodes();
    server_->advance();
    const std::string stuck = is_look_due ? server_->why_stuck() : "";
    if (!stuck.empty()) options_.on_notice("no job that is left can start: " + stuck);
    done = server_->is_done() || !stuck.empty();
    if (!done && EventLoop::now() >= next_progress_) {
      next_progress_ = EventLoop::now() + (kLookPeriod / 20);
      options_.on_progress(server_->tally());
    }
  }
  if (!done) return;
  finished_ = true;
  if (server_) server_->end();
  for (int rank = 0; rank < world_.size(); ++rank) world_.send(rank, Finish{});
}

void Head::end() {
  if (!server_) throw Error(refusal_.empty() ? "the batch was ended before it began" : refusal_);
  server_->end();
  finished_ = true;
}

}  // namespace gpuherd
