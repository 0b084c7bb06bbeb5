#include "gpuherd/hosts/agent/queue_link.hpp"

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"

namespace gpuherd {

QueueLink::QueueLink(EventLoop& loop, const Connection& connection,
                     std::function<void(JobReport&)> on_ended)
    : on_ended_(std::move(on_ended)),
      link_(loop, duplicate(connection.channel.fd()),
            each<Reply>([this](Reply& reply, Channel& /*channel*/) { take(reply); }),
            [](const std::string& fault) {
              throw Error(fault.empty() ? "its dispatcher has ended" : fault);
            }) {
  if (on_ended_) link_.send(Request(Follow{.cancels_at_close = false}));
}

void QueueLink::ask(const Request& request, Answer answer) {
  link_.send(request);
  answers_.push_back(std::move(answer));
}

void QueueLink::take(Reply& reply) {
  if (auto* page = std::get_if<JobPage>(&reply); page != nullptr && on_ended_) {
    std::ranges::for_each(page->jobs, on_ended_);
    return;
  }
  if (std::holds_alternative<SubmittedByJob>(reply) || std::holds_alternative<Progress>(reply))
    return;
  if (answers_.empty() || std::holds_alternative<Stopped>(reply))
    fail("its dispatcher was stopped");
  const Answer answer = std::move(answers_.front());
  answers_.pop_front();
  answer(reply);
}

}  // namespace gpuherd
