#include "simulator/lab.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <random>
#include <stdexcept>

#include "gpuherd/arbiter/arbiter.hpp"
#include "gpuherd/dispatcher/queue/job_queue.hpp"
#include "gpuherd/scheduler/arbitration.hpp"
#include "simulator/nodes.hpp"

namespace gpuherd {
namespace {

constexpr std::uint64_t kCardBytes = 80 * kGiB;
constexpr Seconds kTimeToSuspend{10};
constexpr Seconds kTimeToRestore{4};
// The arbiter also decides when nothing happens, if more often than this.
constexpr Seconds kTick{600};

struct Job {
  ResourceRequest request;
  Seconds left{};
  Time submitted_at{};
  AttemptId attempt;
  std::vector<DeviceIndex> devices;
  bool is_on_cards = false;
  std::uint32_t move = 0;  // that is under way
  Time due = Time::max();  // its end, or that of its move
};

struct Member {
  Member(const std::vector<Device>& cards, LabUser who)
      : user(who), node(scheduler.set_node(kLocalNode, simulation::node_with(cards))) {}

  LabUser user;
  Scheduler scheduler;
  Node& node;
  JobQueue queue{scheduler, {}};
  std::map<JobId, Job> jobs;
  JobId last_job;
  Time last_start{};
  Time next_visit = Time::max();
  std::uint64_t grants_seen = 0;
  std::set<GrantId> grants;
  std::optional<ArbiterNews> last_told;
  QueueState published;
  bool has_news = true;
  double card_seconds = 0;
};

class Lab {
 public:
  explicit Lab(const LabPlan& plan)
      : plan_(plan),
        cards_(simulation::like_cards(plan.cards, kCardBytes / kGiB)),
        arbiter_(cards_, {.max_gpus_per_user = plan.max_gpus_per_user},
                 [&plan](UserId uid) { return User{"", plan.users.at(uid).weight}; }, {}),
        random_(plan.seed) {
    for (const LabUser& user : plan.users) {
      arbiter_.join({members_.size() + 1}, static_cast<UserId>(members_.size()));
      Member& member = members_.emplace_back(cards_, user);
      if (!user.always_has_work) member.next_visit = a_day_or_so();
    }
    tell_members({});
  }

  LabOutcome run() {
    while (now_ < plan_.duration) {
      for (Member& member : members_) see_to(member);
      settle();
      Time next = std::min(now_ + kTick, plan_.duration);
      for (const Member& member : members_) {
        next = std::min({next, member.next_visit, member.queue.next_deadline().value_or(next)});
        for (const auto& [id, job] : member.jobs) next = std::min(next, job.due);
      }
      account(next - now_);
      arbiter_.advance(now_ = next);
    }
    return sum_up();
  }

 private:
  double chance() { return std::uniform_real_distribution()(random_); }
  Seconds a_day_or_so() { return std::chrono::days(1) * std::exponential_distribution()(random_); }

  void apply(Member& member, Event event) const {
    member.queue.apply(std::move(event), {now_});
    member.has_news = true;
  }

  void submit(Member& member) {
    ResourceRequest request;
    if (chance() < plan_.wide) request.devices = 2 + static_cast<std::uint32_t>(random_() % 3);
    if (chance() < plan_.sharing) request.memory = (5 + (random_() % 50)) * kGiB;
    if (request.devices == 1 && chance() < plan_.preemptible)
      request.preemption = Preemption::by_priority;
    const JobId id = ++member.last_job;
    // From five minutes to four hours.
    member.jobs[id] = {request, Seconds(300 * std::pow(48, chance())), now_};
    apply(member, Admitted{{id.value}, id, {request}});
    apply(member, Released{id});
  }

  void see_to(Member& member) {
    for (auto entry = member.jobs.begin(); entry != member.jobs.end();) {
      Job& job = entry->second;
      if (job.due > now_) {
        ++entry;
      } else if (job.move != 0) {
        job.is_on_cards = false;
        job.due = Time::max();
        apply(member, Moved{job.attempt, std::exchange(job.move, 0)});
      } else {
        apply(member, AttemptEnded{job.attempt});
        ++outcome_.jobs;
        entry = member.jobs.erase(entry);
      }
    }
    while (member.user.always_has_work && member.jobs.size() < 3 * cards_.size()) submit(member);
    if (member.next_visit <= now_) {
      for (std::uint64_t count = 1 + (random_() % 3); count > 0; --count) submit(member);
      member.next_visit = now_ + a_day_or_so();
    }
    member.has_news |= member.queue.next_deadline().value_or(Time::max()) <= now_;
  }

  void carry_out(Member& member, const JobEffect& effect) {
    Job& job = member.jobs.at(effect.job);
    if (const auto* start = std::get_if<Start>(&effect.order)) {
      std::tie(job.attempt, job.devices, job.is_on_cards) =
          std::tuple(effect.attempt, start->slot.devices, true);
      job.due = now_ + job.left;
      if (!member.user.always_has_work) waits_.push_back(now_ - job.submitted_at);
      if (job.request.devices > 1)
        outcome_.longest_wait_of_wide_job =
            std::max(outcome_.longest_wait_of_wide_job,
                     now_ - std::max(job.submitted_at, member.last_start));
      member.last_start = now_;
    } else if (const Move& move = std::get<Move>(effect.order); move.is_to_leave) {
      job.left = job.due - now_;
      std::tie(job.move, job.due) = std::pair(move.number, now_ + kTimeToSuspend);
      ++outcome_.suspensions;
    } else {
      std::tie(job.is_on_cards, job.due) = std::pair(true, now_ + kTimeToRestore + job.left);
    }
  }

  void decide(Member& member, ClientId client) {
    Effects effects;
    member.queue.decide({now_}, effects);
    member.queue.take_changes();
    for (const JobEffect& effect : effects.once_stored) carry_out(member, effect);
    QueueState state = state_for_arbiter(member.node, {}, now_);
    state.grants_seen = member.grants_seen;
    if (state != member.published) arbiter_.update(client, member.published = std::move(state));
    std::erase_if(member.grants, [&](GrantId grant) {
      const bool has_ended = !member.node.grants().all().contains(grant);
      if (has_ended) arbiter_.end_grant(grant);
      return has_ended;
    });
  }

  // Whether there was anything to tell.
  bool tell_members(const std::vector<GrantId>& made) {
    bool has_told = false;
    for (std::size_t index = 0; index < members_.size(); ++index) {
      Member& member = members_[index];
      Arbitration arbitration{~DeviceSet(), arbiter_.news_for({index + 1})};
      for (const GrantId id : made) {
        const HeldGrant& grant = arbiter_.grants().at(id);
        if (grant.uid != index) continue;
        arbitration.granted.push_back(static_cast<const Granted&>(grant));
        member.grants.insert(id);
        ++member.grants_seen;
      }
      if (arbitration.granted.empty() && member.last_told == arbitration.news) continue;
      member.last_told = arbitration.news;
      member.node.hear_arbiter(arbitration);
      member.has_news = true;
      has_told = true;
    }
    return has_told;
  }

  void settle() {
    for (int rounds = 0; rounds < 100; ++rounds) {
      for (std::size_t index = 0; index < members_.size(); ++index) {
        if (std::exchange(members_[index].has_news, false)) decide(members_[index], {index + 1});
      }
      const std::vector<GrantId> made = arbiter_.decide();
      arbiter_.take_changed();
      if (!tell_members(made)) return;
    }
    throw std::logic_error("the arbiter and the queues never come to rest");
  }

  void account(Seconds time) {
    std::vector<std::uint64_t> booked(cards_.size());
    for (Member& member : members_) {
      DeviceSet own;
      for (const auto& [id, job] : member.jobs) {
        for (const DeviceIndex card : job.is_on_cards ? job.devices : std::vector<DeviceIndex>()) {
          booked[card] += job.request.memory.value_or(kCardBytes);
          if (booked[card] > kCardBytes) throw std::logic_error("a card is overbooked");
          own.set(card);
        }
      }
      if (own.count() > plan_.max_gpus_per_user) throw std::logic_error("a user is past the cap");
      member.card_seconds += static_cast<double>(own.count()) * time.count();
    }
    const auto idle = static_cast<double>(std::ranges::count(booked, 0));
    outcome_.busy += (1 - (idle / static_cast<double>(cards_.size()))) * (time / plan_.duration);
  }

  LabOutcome sum_up() {
    double all_seconds = 0;
    double all_weights = 0;

    for (const Member& member : members_) {
      all_seconds += member.user.always_has_work ? member.card_seconds : 0;
      all_weights += member.user.always_has_work ? member.user.weight : 0;
    }
    for (const Member& member : members_) {
      const double ratio = (member.card_seconds / all_seconds) / (member.user.weight / all_weights);
      if (member.user.always_has_work)
        outcome_.worst_share_error = std::max(outcome_.worst_share_error, std::abs(ratio - 1));
    }
    for (const Seconds wait : waits_) outcome_.mean_wait_of_occasional_user += wait / waits_.size();
    return outcome_;
  }

  const LabPlan& plan_;
  std::vector<Device> cards_;
  Arbiter arbiter_;
  std::mt19937_64 random_;
  std::deque<Member> members_;
  Time now_{};
  std::vector<Seconds> waits_;
  LabOutcome outcome_;
};

}  // namespace

std::vector<LabUser> twenty_users() {
  std::vector<LabUser> users(10, {1, false});
  for (const double weight : {1, 1, 1, 1, 2, 2, 2, 3, 3, 4}) users.push_back({weight});
  return users;
}

LabOutcome simulate(const LabPlan& plan) {
  return Lab(plan).run();
}

}  // namespace gpuherd
