#include "simulator/fake_lab.hpp"

#include "gpuherd/scheduler/arbitration.hpp"

namespace gpuherd::simulation {
namespace {

constexpr UserId kOurUser = 1;
constexpr UserId kRivalUser = 2;
constexpr ClientId kRival{1};
constexpr DeviceSet kAllCards((1U << kCards) - 1);

}  // namespace

FakeLab::FakeLab(World& world, const std::vector<Device>& cards)
    : world_(world), arbiter_(cards, {}, [](UserId /*uid*/) { return User{}; }, {}) {
  arbiter_.join(kRival, kRivalUser);
}

void FakeLab::connect(Node& node) {
  arbiter_.join(++client_, kOurUser);
  is_connected_ = true;
  node.hear_arbiter({.shared = kAllCards, .news = {.reason = "no answer yet"}, .is_up = false});
}

void FakeLab::disconnect() {
  if (!std::exchange(is_connected_, false)) return;
  for (const News& news : std::exchange(news_, {})) {
    for (const GrantId grant : news.brought_back) arbiter_.suspend_again(grant);
  }
  arbiter_.leave(client_);
  handles_.clear();
  last_told_.reset();
  grants_seen_ = 0;
  has_published_ = false;
}

void FakeLab::publish(const Scheduler& scheduler) {
  const Node& node = scheduler.node(kLocalNode);
  QueueState state = state_for_arbiter(node, scheduler.waiters(), scheduler.now());
  state.grants_seen = grants_seen_;
  arbiter_.update(client_, std::move(state));
  has_published_ = true;
  std::erase_if(handles_,
                [&](const auto& entry) { return !node.grants().all().contains(entry.first); });
}

void FakeLab::decide(Time now) {
  arbiter_.advance(now);
  std::erase_if(pipes_, [this](const auto& pipe) {
    if (pipe.second.expired()) arbiter_.end_grant(pipe.first);
    return pipe.second.expired();
  });
  News news{{kAllCards}};
  for (const GrantId id : arbiter_.decide()) {
    const HeldGrant& grant = arbiter_.grants().at(id);
    if (grant.uid == kRivalUser) {
      give_to_rival(grant);
      continue;
    }
    GrantHandle handle = pipes_[id].lock();
    if (handle) news.brought_back.push_back(id);
    if (!handle) pipes_[id] = handle = std::make_shared<GrantId>(id);
    news.handles.push_back(std::move(handle));
    news.arbitration.granted.push_back(static_cast<const Granted&>(grant));
  }
  arbiter_.take_changed();
  if (!has_published_) return;
  news.arbitration.news = arbiter_.news_for(client_);
  if (news.handles.empty() && last_told_ == news.arbitration.news) return;
  last_told_ = news.arbitration.news;
  news_.push_back(std::move(news));
}

void FakeLab::give_to_rival(const HeldGrant& grant) {
  ++rivals_grants_seen_;
  const Process process{grant.devices, grant.memory.value_or(kCardMemory)};
  world_.require_room(process, "the rival");
  world_.rivals[grant.grant] = process;
}

void FakeLab::deliver_news(Node& node) {
  const News& news = news_.front();
  grants_seen_ += news.handles.size();
  world_.counts.grants += news.handles.size();
  for (const GrantHandle& handle : news.handles) handles_[*handle] = handle;
  node.hear_arbiter(news.arbitration);
  news_.pop_front();
}

void FakeLab::move_rival() {
  if (!world_.rivals.empty() && (world_.is_calm || !world_.one_in(3)))
    arbiter_.end_grant(world_.rivals.extract(world_.any_of(world_.rivals)).key());
  QueueState state{rivals_grants_seen_};
  if (!world_.is_calm && world_.one_in(3)) {
    state.requests.push_back({.devices = {0, 1, 2}, .gpus = world_.one_in(4) ? 2U : 1U});
    if (world_.one_in(2)) state.requests[0].memory = (1 + world_.below(6)) * kGiB;
  }
  for (const auto& [grant, process] : world_.rivals) state.uses.push_back({grant});
  arbiter_.update(kRival, std::move(state));
}

GrantHandle FakeLab::handle_of(GrantId grant) const {
  const auto found = handles_.find(grant);
  return found != handles_.end() ? found->second : nullptr;
}

}  // namespace gpuherd::simulation
