#pragma once

#include "gpuherd/code/snapshot_plan.hpp"
#include "gpuherd/dispatcher/server/projects.hpp"
#include "gpuherd/dispatcher/store/store.hpp"
#include "gpuherd/model/protocols/client_protocol.hpp"

namespace gpuherd {

// Before jobs are accepted or changed, finds out which code and which images they stand for.
class Pinner {
 public:
  struct Wanted {
    std::set<std::string> recorded;  // folders, for which a slow work tree is passed over
    std::set<std::string> frozen;
    SnapshotPlan plan;
    std::set<std::string> images;
    Environment submitter;

    // For the client, if this takes long.
    [[nodiscard]] std::string describe() const;
  };
  // With a reason to refuse the request, or else with an empty one.
  using Done = std::function<void(Pins, const std::string&)>;

  Pinner(const Setup& setup, EventLoop& loop, Store& store, Projects& projects)
      : setup_(setup), loop_(loop), store_(store), projects_(projects) {}

  // Also settles which of its jobs run a snapshot.
  Wanted wanted_by(Submit& request) const;
  [[nodiscard]] Wanted wanted_by(const JobEdit& edit, const JobRanges& jobs) const;

  void pin(Wanted wanted, Done done);
  // For a batch, which has no clients that would wait meanwhile.
  [[nodiscard]] Pins pin_now(const Wanted& wanted) const { return take(setup_, wanted); }

 private:
  struct Gathering;

  static Pins take(const Setup& setup, const Wanted& wanted);
  void leave_copy(Submit& request) const;

  const Setup& setup_;
  EventLoop& loop_;
  Store& store_;
  Projects& projects_;
};

}  // namespace gpuherd
