#include "gpuherd/client/output/notices.hpp"

#include "gpuherd/client/output/terminal.hpp"

namespace gpuherd {

void tell_notices(Queue& queue) {
  for (const std::string& notice : queue.dispatcher().notices) tell(notice);
}

void tell_if_paused(Queue& queue) {
  if (queue.dispatcher().paused) tell("the queue is paused; nothing starts until `gpuherd resume`");
}

}  // namespace gpuherd
