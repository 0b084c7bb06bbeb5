#include "gpuherd/client/batch_link.hpp"

#include <thread>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/overloaded.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/poll.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/wire/codec.hpp"

namespace gpuherd {
namespace {

using Clock = std::chrono::steady_clock;

// A file server has many users.
constexpr std::chrono::milliseconds kPeriod{200};

}  // namespace

void BatchLink::refresh_if_stale() {
  if (Clock::now() - refreshed_at_ < kPeriod) return;
  view_.refresh();
  refreshed_at_ = Clock::now();
}

Reply BatchLink::answer(const Request& request) try {
  refresh_if_stale();
  return std::visit(
      Overloaded{[&](const Select& select) -> Reply { return Affected{view_.select(select)}; },

                 [&](const GetJobs& jobs) -> Reply { return view_.page(jobs); },
                 [&](const GetOverview& overview) -> Reply { return view_.overview(overview); },
                 [&](const GetTiles& /*all*/) -> Reply { return TileHistory{}; },
                 [&](const auto& /*change*/) -> Reply { return ask_rank_0(request); }},
      request);
} catch (const Error& error) {
  return Refused{error.what()};
}

Reply BatchLink::ask_rank_0(const Request& request) {
  if (const Welcome& head = view_.pulse().head;
      !view_.has_ended() && fmt::format("{}+{}", head.version, head.protocol) != exact_version())
    fail("the batch runs gpuherd {}+{}, and only that version can change it; this is {}",
         head.version, head.protocol, exact_version());
  const std::string run = view_.pulse().run;
  const std::string name = fmt::format("{}.{}.{}.request", run, microseconds_now(), random_token());
  const std::string path = path_under(view_.folder().requests(), name);
  const auto is_over = [&] { return view_.has_ended() || view_.pulse().run != run; };
  const bool is_asked = !is_over();
  if (is_asked) replace_file(path, encode(request), Flush::no, 0600);

  while (view_.answer_to(name) == nullptr && !is_over()) {
    std::this_thread::sleep_for(kPeriod / 2);
    view_.refresh();
  }
  if (const Reply* reply = view_.answer_to(name)) return *reply;
  // Rank 0 takes a request away before it acts on it.
  if (!is_asked || unlink(path.c_str()) == 0)
    fail(
        "the batch in {} has ended, so nothing was changed; `gpuherd cluster --resume` carries on "
        "with its job file",
        view_.folder().path);
  fail(
      "the batch in {} ended before it answered; after `gpuherd cluster --resume`, `status` shows "
      "whether it did what was asked",
      view_.folder().path);
}

std::optional<Tally> BatchLink::wait(const JobRanges& jobs, const WaitOptions& options) {
  while (true) {
    refresh_if_stale();
    const Progress progress = view_.progress(jobs);
    if (progress.tally.unfinished() == 0 || view_.has_ended()) return progress.tally;
    if (options.on_progress) options.on_progress(progress);
    pollfd interrupt{options.interrupt, POLLIN, 0};
    if (poll_until({&interrupt, 1}, Clock::now() + kPeriod)) return std::nullopt;
  }
}

}  // namespace gpuherd
