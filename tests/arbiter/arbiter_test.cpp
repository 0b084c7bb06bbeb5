#include "gpuherd/arbiter/arbiter.hpp"

#include <random>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "gpuherd/common/error.hpp"
#include "simulator/lab.hpp"
#include "simulator/nodes.hpp"

namespace gpuherd {
namespace {

using std::chrono::days;
using std::chrono::hours;
using std::chrono::minutes;
using testing::ElementsAre;
using testing::IsEmpty;

// Each user has one queue, whose number is the uid.
class Sharing : public testing::Test {
 protected:
  explicit Sharing(std::size_t cards = 4, const ArbiterSettings& settings = {})
      : arbiter_(simulation::like_cards(cards, 80), settings, [](UserId) { return User{}; }, {}) {
    for (UserId uid = 1; uid <= 3; ++uid) arbiter_.join({uid}, uid);
  }

  // Every grant of the user is told as `use`. Returns who gets new ones.
  std::vector<UserId> tell(UserId uid, std::vector<GrantRequest> requests, GrantUse use = {}) {
    QueueState state{seen_[uid], std::move(requests)};
    for (const auto& [id, grant] : arbiter_.grants()) {
      use.grant = id;
      if (grant.uid == uid) state.uses.push_back(use);
    }
    arbiter_.update({uid}, state);
    return decide();
  }

  std::vector<UserId> decide() {
    std::vector<UserId> owners;
    for (const GrantId id : arbiter_.decide())
      ++seen_[owners.emplace_back(arbiter_.grants().at(id).uid)];
    return owners;
  }

  std::vector<UserId> end_oldest() {
    arbiter_.end_grant(arbiter_.grants().begin()->first);
    return decide();
  }

  std::size_t asked_to_leave(UserId uid) {
    return std::ranges::count(arbiter_.news_for({uid}).grants, GrantNews::Demand::leave,
                              &GrantNews::demand);
  }

  void pass(Seconds time) { arbiter_.advance(arbiter_.now() + time); }
  static GrantRequest cards(std::uint32_t count) {
    return {.devices = {0, 1, 2, 3}, .count = count};
  }

  Arbiter arbiter_;
  std::map<UserId, std::uint64_t> seen_;
};

TEST_F(Sharing, TheLeastRecentUseGoesFirstWhateverThePriority) {
  tell(1, {cards(4)});
  pass(minutes(1));
  GrantRequest urgent = cards(4);
  urgent.priority = 1000;
  tell(1, {urgent});
  tell(2, {cards(1)});
  EXPECT_THAT(end_oldest(), ElementsAre(2));
  EXPECT_THAT(end_oldest(), ElementsAre(1));
}

TEST_F(Sharing, CardsThatComeFreeTogetherAreSpread) {
  tell(3, {{.devices = {0, 1, 2, 3}, .gpus = 4}});
  tell(1, {cards(4)});
  tell(2, {cards(4)});
  EXPECT_THAT(end_oldest(), ElementsAre(1, 2, 1, 2));
}

TEST_F(Sharing, AWideJobGathersCardsAsTheyComeFree) {
  tell(1, {cards(4)});
  pass(hours(1));
  tell(1, {cards(4)});
  tell(2, {{.devices = {0, 1, 2, 3}, .gpus = 3}});
  EXPECT_THAT(end_oldest(), IsEmpty());
  EXPECT_THAT(end_oldest(), IsEmpty());
  EXPECT_THAT(end_oldest(), ElementsAre(2));
}

TEST_F(Sharing, GatheredCardsAreChargedButCostTheWideJobNoTurn) {
  tell(1, {cards(1)});
  pass(minutes(1));
  tell(2, {{.devices = {0, 1, 2, 3}, .gpus = 4}});
  pass(hours(5));  // nobody else waits, so these are free of charge
  tell(1, {cards(4)});
  pass(hours(10));
  EXPECT_NEAR(arbiter_.shares().charges().at({2, "(gathering cards)"}), 3 * 10 * 3600, 1e-6);
  EXPECT_THAT(decide(), IsEmpty());
  EXPECT_THAT(end_oldest(), ElementsAre(2));
  tell(2, {cards(4)});
  EXPECT_THAT(end_oldest(), ElementsAre(1, 1, 1, 1));
}

TEST_F(Sharing, GatheredCardsCountOnceTheWideJobIsWithdrawn) {
  tell(1, {cards(1)});
  pass(minutes(1));
  tell(2, {{.devices = {0, 1, 2, 3}, .gpus = 4}});
  tell(1, {cards(4)});
  pass(hours(10));
  EXPECT_THAT(tell(2, {cards(4)}), ElementsAre(1, 1, 1));
}

TEST_F(Sharing, AWideJobLeavesACardToTheJobThatAHolderWaitsFor) {
  tell(1, {cards(1)});
  pass(hours(1));
  tell(2, {{.devices = {0, 1, 2, 3}, .gpus = 4}});
  EXPECT_THAT(tell(1, {cards(1)}), IsEmpty());
  EXPECT_THAT(tell(1, {cards(1)}, {.awaits_jobs = true}), ElementsAre(1));
}

TEST_F(Sharing, ASweepGivesWayOnlyDownToItsShare) {
  tell(1, {cards(4)});
  tell(1, {}, {.gives_way = true});
  pass(minutes(1));
  GrantRequest sweep = cards(4);
  sweep.gives_way = true;
  tell(2, {sweep});
  EXPECT_EQ(asked_to_leave(1), 2);
}

TEST_F(Sharing, AJobThatDidNotOptInIsNeverAskedToLeave) {
  tell(1, {cards(4)});
  tell(1, {});
  pass(days(5));
  tell(2, {cards(4)});
  EXPECT_EQ(asked_to_leave(1), 0);
}

TEST_F(Sharing, TheSmallestClaimPaysForACardThatItHasAlone) {
  tell(1, {{.devices = {0}, .memory = 1}});
  pass(hours(1));
  tell(2, {{.devices = {0}, .memory = 30 * kGiB}});
  tell(3, {{.devices = {0}, .memory = 10 * kGiB}});
  end_oldest();
  pass(hours(4));
  const FairShares::Charges charges = arbiter_.shares().charges();
  for (const auto& [uid, expected] : std::map<UserId, double>{{1, 1}, {2, 3}, {3, 1}})
    EXPECT_NEAR(charges.at({uid, ""}), expected * 3600, 1e-6);
}

TEST_F(Sharing, UseHalvesInAHalfLife) {
  tell(1, {cards(1)});
  pass(hours(1));
  end_oldest();
  const double use = arbiter_.shares().user(1).recent_use;
  pass(days(7));
  EXPECT_NEAR(arbiter_.shares().user(1).recent_use, use / 2, 1e-6);
}

class CappedSharing : public Sharing {
 protected:
  CappedSharing() : Sharing(2, {.max_gpus_per_user = 1}) {}
};

TEST_F(CappedSharing, OnlyAsManyLeaveAsTheCapLetsIn) {
  for (const UserId uid : {1U, 2U}) {
    tell(uid, {{.devices = {0, 1}}});
    tell(uid, {}, {.gives_way = true});
  }
  pass(hours(9));
  tell(3, {{.devices = {0, 1}, .memory = 60 * kGiB}, {.devices = {0, 1}, .memory = 50 * kGiB}});
  EXPECT_EQ(asked_to_leave(1) + asked_to_leave(2), 1);
}

// Users 2 and 3 send whatever they like, about any grant.
TEST_F(Sharing, NoStateOverbooksACardOrTouchesAnothersGrant) {
  tell(1, {{.devices = {0}, .memory = 30 * kGiB}});
  tell(1, {}, {.name = "mine"});
  const GrantId victim = arbiter_.grants().begin()->first;
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed): a failure must come again
  const auto below = [&](std::size_t limit) {
    return static_cast<std::uint32_t>(random() % limit);
  };
  const auto any_grant = [&] {
    return std::next(arbiter_.grants().begin(), below(arbiter_.grants().size()))->first;
  };
  std::size_t granted = 0;
  for (int round = 0; round < 5000; ++round) {
    const UserId uid = 2 + below(2);
    QueueState state{seen_[uid]};
    for (auto count = below(3); count > 0; --count) {
      state.requests.push_back({{below(5), below(4)},
                                below(2) == 0,
                                below(3),
                                below(4) > 0 ? std::optional(below(90) * kGiB) : std::nullopt,
                                below(9),
                                static_cast<std::int32_t>(random()),
                                below(2) == 0,
                                below(4) == 0,
                                below(3) == 0 ? any_grant() : GrantId{}});
      state.uses.push_back(
          {any_grant(), "theirs", 0, below(2) == 0, below(2) == 0, below(3) == 0, below(9) == 0});
    }
    try {
      arbiter_.update({uid}, state);
    } catch (const Error&) {
      continue;
    }
    granted += decide().size();
    std::ignore = arbiter_.status();
    if (const GrantId ended = any_grant(); ended != victim) arbiter_.end_grant(ended);
    pass(minutes(1));
    std::array<std::uint64_t, 4> booked{};
    for (const auto& [id, grant] : arbiter_.grants()) {
      for (const DeviceIndex card : grant.devices)
        ASSERT_LE(booked.at(card) += grant.use.is_suspended ? 0 : grant.memory.value_or(80 * kGiB),
                  80 * kGiB);
    }
  }
  EXPECT_GT(granted, 500);
  EXPECT_EQ(arbiter_.grants().at(victim).use, (GrantUse{victim, "mine"}));
  EXPECT_EQ(asked_to_leave(1), 0);
}

TEST(SimulatedLab, SharesFollowTheWeightsAndNoCardIdles) {
  const LabOutcome outcome = simulate({.users = twenty_users(), .duration = days(10)});
  EXPECT_LT(outcome.worst_share_error, 0.05);
  EXPECT_GT(outcome.busy, 0.9999);
}

TEST(SimulatedLab, NoCardIsOverbookedAndNoWideJobStarves) {
  for (std::uint64_t seed = 1; seed <= 4; ++seed) {
    const LabOutcome outcome =
        simulate({twenty_users(), 8, days(3), 0.1, 0.3, 0.3, seed % 2 == 0 ? 4U : 8U, seed});
    EXPECT_GT(outcome.suspensions, 0);
    EXPECT_GT(outcome.jobs, 300);
    EXPECT_GT(outcome.longest_wait_of_wide_job, Seconds());
    EXPECT_LT(outcome.longest_wait_of_wide_job, days(2));
  }
}

}  // namespace
}  // namespace gpuherd
