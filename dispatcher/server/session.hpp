#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "gpuherd/common/io/link.hpp"
#include "gpuherd/dispatcher/server/dispatcher.hpp"
#include "gpuherd/dispatcher/server/request_reader.hpp"

namespace gpuherd {

// One client's connection. A request that fails is refused; a message that makes no sense ends the
// connection, and nothing else.
class Session {
 public:
  struct Hooks {
    std::function<void(Stop::Mode)> stop;
    std::function<void(Session&)> watches;  // it now wants `on_state_changed`
    std::function<void(const SubmittedByJob&)> submitted;
    std::function<JobRanges(const Session*)> needed_by_others;
    std::function<void(Session&)> closed;  // may destroy it
  };

  // `number` is this client's alone.
  Session(Dispatcher& dispatcher, EventLoop& loop, Fd socket, std::uint64_t number, Hooks hooks);

  void on_state_changed(JobId job, JobState from, JobState to);
  void on_submitted(const SubmittedByJob& notice);
  // The jobs whose records this client may still ask for.
  [[nodiscard]] JobRanges needed() const { return follows_ ? to_ranges(ended_) : needed_; }
  // Whether it has just submitted or awaited some, and is about to ask for more.
  [[nodiscard]] bool is_collecting() const { return !needed_.empty() && watched_.empty(); }

  void say_last(const Stopped& notice);

  // Tells the client of its jobs that have ended.
  void end_turn();
  // Finds out which devices the client's mask leaves.
  void resolve_mask(Callback then = [] {});
  // A wait for cancelled jobs lets go of those whose hosts have become unreachable.
  void watch_again();

 private:
  void follow(JobRange jobs);
  // Refuses the request if that fails.
  void with_pins(const std::function<Pinner::Wanted()>& find_wanted,
                 std::function<void(Pins)> then);
  void on_accepted(JobRange jobs);
  void tell_while_pinning(const std::string& what);
  void handle(const FinishJobs& request);
  void handle(const GetSubmitter& request);
  void on_request(const std::shared_ptr<DecodedRequest>& decoded, Channel& channel);
  // Reads no further request until `work` has ended. `note` sees the jobs before they are sent.
  void answer_when_done(Sliced<JobRanges> work,
                        const std::function<void(const JobRanges&)>& note = {});
  void on_closed(const std::string& fault);
  void reply(const Reply& message) { link_.send(message); }
  // Replies with what `answer` returns for an up-to-date store, or with its error.
  void answer_with(const std::function<Reply()>& answer);
  void report_progress();
  void stop_watching();
  // The job that the client is a part of now, or 0. A warm process goes from call to call.
  [[nodiscard]] JobId caller() const;
  // Tells the queue what the caller waits for from now on. Throws if that could never end.
  void note_wait(const JobRanges& jobs);

  void handle(const Hello& request);
  void submit(const std::shared_ptr<Submit>& request, const std::string& flaw);
  void submit_under_mask(const std::shared_ptr<Submit>& request);
  void handle(const Attach& request, Channel& channel);
  void handle(const Select& request);
  void handle(const BlameDevices& request);
  void handle(const NoteReported& request);
  void handle(WatchJobs& request);
  void handle(GetJobs& request);
  void handle(GetOverview& request);
  void handle(const Cancel& request);
  void handle(Retry& request);
  void handle(Update& request);
  void handle(const SetHeld& request);
  void handle(const SuspendJobs& request) {
    answer_when_done(dispatcher_.suspend(dispatcher_.tidy(request.jobs)));
  }
  void handle(const Clean& request);
  void handle(const SetPaused& request);
  void handle(const Stop& request) const { hooks_.stop(request.mode); }
  void handle(const GetTiles& /*request*/) { reply(dispatcher_.recent_tiles()); }
  void handle(const Follow& request);
  void handle(const GetOffspring& request) { answer_when_done(dispatcher_.offspring(request.job)); }
  void handle(AddHost& request);
  void handle(const RemoveHost& request);
  void handle(const CountDevices& request) {
    answer_with([&] { return dispatcher_.count_devices(request.command, buffers_.visible); });
  }
  void handle(const ShareBuffer& request, Channel& channel) {
    dispatcher_.buffers().share(buffers_, request.buffer, channel.take_descriptor());
  }
  void handle(const ReleaseBuffer& request) {
    dispatcher_.buffers().release(buffers_, request.buffer);
  }
  void handle(DefineKernel& request) { BufferJobs::define(buffers_, std::move(request.source)); }
  void handle(RunOnBuffers& request) { dispatcher_.buffers().run(buffers_, std::move(request)); }
  void handle(const CancelTicket& request) {
    dispatcher_.buffers().cancel(buffers_, request.ticket);
  }

  Dispatcher& dispatcher_;
  std::uint64_t number_;
  pid_t peer_;  // 0 from another pid namespace
  Hooks hooks_;
  Link link_;
  RequestReader reader_;
  BufferClient buffers_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
  bool greeted_ = false;
  std::string version_;  // the client's, as `exact_version` gives it
  JobId first_caller_;   // the job that the client was a part of when it connected, or 0
  pid_t callers_keeper_ = 0;
  Environment mask_;

  bool follows_ = false;
  bool cancels_at_close_ = true;
  JobSet followed_;
  std::vector<JobId> ended_;

  std::optional<JobId> attached_;
  JobRanges needed_;
  JobRanges watched_;
  Tally watched_tally_;
  bool watches_cancels_ = false;
  Timer progress_timer_;
};

}  // namespace gpuherd
