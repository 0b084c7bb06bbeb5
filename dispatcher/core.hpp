#pragma once

#include "gpuherd/dispatcher/io/event_loop.hpp"
#include "gpuherd/dispatcher/scheduler/scheduler.hpp"
#include "gpuherd/dispatcher/site.hpp"
#include "gpuherd/dispatcher/store/ledger.hpp"

namespace gpuherd {

// What every part of the dispatcher works with. The Dispatcher owns it all.
struct Core {
  const Site& site;
  EventLoop& loop;
  Store& store;
  Ledger& ledger;
  Scheduler& scheduler;
};

// Notes that an attempt begins, and wipes what the one before it left.
JobRecord& begin_attempt(Ledger& ledger, Attempt attempt);

}  // namespace gpuherd
