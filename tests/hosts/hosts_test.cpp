#include <filesystem>

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include "gpuherd/common/error.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/hosts/head/inbox.hpp"
#include "gpuherd/hosts/head/slurm_calls.hpp"
#include "gpuherd/scheduler/scheduler.hpp"
#include "simulator/nodes.hpp"

namespace gpuherd {
namespace {

using Kind = FilePiece::Kind;

class InboxTest : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(top_); }

  [[nodiscard]] Inbox::Places places() const {
    make_folder(top_ + "/project", 0700);
    return {
        .staging = top_ + "/incoming/1",
        .log = top_ + "/log",
        .most_log_bytes = kMiB,
        .origin = Arrivals::Origin{.code = {.root = top_ + "/project"}, .store = top_ + "/code"}};
  }
  [[nodiscard]] const std::string& top() const { return top_; }

 private:
  std::string top_ = testing::TempDir() + "gpuherd-inbox-" + std::to_string(getpid());
};

TEST_F(InboxTest, AHostCannotWriteOutsideItsJobsProject) {
  Inbox inbox(places());
  inbox.take({.kind = Kind::folder, .path = "own"});
  for (const std::string& path :
       {std::string("../x"), top() + "/x", std::string("own/../../x"),
        std::string("own/.git/hooks/x"), std::string("other/x"), std::string("own/\0", 5)})
    EXPECT_THROW(inbox.take({.kind = Kind::file, .path = path}), Error) << path;
  for (const std::string& target :
       {std::string(".."), top(), std::string("a/../.."), std::string(".git")})
    EXPECT_THROW(inbox.take({.kind = Kind::link, .path = "own/link", .bytes = target}), Error)
        << target;
  inbox.take({.kind = Kind::file, .path = "own/x", .bytes = "text", .mode = 04777});
  EXPECT_EQ(inbox.deliver(true).problem, "");
  EXPECT_THAT(list_folder(top() + "/project"), testing::ElementsAre("x"));
  EXPECT_EQ(
      std::filesystem::status(top() + "/project/x").permissions() & std::filesystem::perms::set_uid,
      std::filesystem::perms::none);
}

TEST_F(InboxTest, ALogThatIsSentAgainIsWrittenOnce) {
  Inbox::Places labelled = places();
  labelled.label = "[a] ";
  Inbox(labelled).take({.bytes = "one\ntw"});
  Inbox later(labelled);
  later.take({.bytes = "one\ntwo\nthr"});
  later.take({.offset = 8, .bytes = "three"});
  later.deliver(true);
  EXPECT_EQ(read_file(top() + "/log", kKiB), "[a] one\n[a] two\n[a] three\n");
}

TEST(SlurmAnswers, AreReadAmongBannersAndNewStates) {
  const auto jobs = parse_jobs("CLUSTER: big\n1|PENDING|Priority\n2|BRAND_NEW|None\n");
  ASSERT_EQ(jobs.size(), 2U);
  EXPECT_FALSE(jobs.at("1").has_started);
  EXPECT_TRUE(jobs.at("2").has_started);
}

TEST(SlurmOptions, TellHowManyGpusAnAllocationHas) {
  EXPECT_EQ(gpus_asked_by({"-p", "gpu", "--gres=tmp:9,gpu:a100:4"}), 4U);
  EXPECT_EQ(gpus_asked_by({"--gres", "gpu"}), 1U);
  EXPECT_EQ(gpus_asked_by({"--gpus-per-node=2"}), 2U);
  EXPECT_EQ(gpus_asked_by({"--exclusive"}), std::nullopt);
  EXPECT_THROW(check_options({"--array=1-3"}), Error);
  EXPECT_THROW(check_options({"-N2"}), Error);
}

TEST(SeveralNodes, AreGivenTogetherNeverTwiceAndInTheEndToEveryRequest) {
  EXPECT_TRUE(rc::check([] {
    Scheduler scheduler;
    for (std::uint64_t node = 0; node < 4; ++node)
      scheduler.set_node({node}, simulation::node_with(simulation::like_cards(2, 1)));
    const std::uint64_t count = *rc::gen::inRange<std::uint64_t>(1, 40);
    std::map<AllocationId, std::uint32_t> nodes;
    for (AllocationId id{1}; id.value <= count; ++id) {
      nodes[id] = *rc::gen::inRange(1U, 5U);
      scheduler.submit(id, {0, id.value},
                       {.devices = *rc::gen::inRange(1U, 3U), .nodes = nodes[id]});
    }
    std::map<Place, AllocationId> holders;
    std::vector<Decision> decisions;
    for (scheduler.decide({}, decisions); !decisions.empty() || !holders.empty();
         scheduler.decide({}, decisions)) {
      for (Decision& decision : decisions) {
        auto& made = std::get<Allocate>(decision);
        made.others.push_back(made.slot);
        RC_ASSERT(made.others.size() == nodes.extract(made.id).mapped());
        for (const Slot& slot : made.others) {
          for (const DeviceIndex device : slot.devices)
            RC_ASSERT(holders.emplace(Place{slot.node, device}, made.id).second);
        }
      }
      const AllocationId ended =
          std::next(holders.begin(), *rc::gen::inRange<long>(0, std::ssize(holders)))->second;
      std::erase_if(holders, [&](const auto& holder) { return holder.second == ended; });
      scheduler.release(ended);
    }
    RC_ASSERT(nodes.empty());
  }));
}

}  // namespace
}  // namespace gpuherd
