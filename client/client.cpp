#include "gpuherd/client/client.hpp"

#include <algorithm>
#include <array>
#include <atomic>

#include "gpuherd/client/exchange.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/mapping.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

// Unique in the process, so that one client's buffer is never taken for another's.
ShareId next_buffer_id() {
  static std::atomic<std::uint64_t> last{0};
  return {++last};
}

Connection connect_for_kernels(const StateFolder& folder) {
  Connection connection = Connection::open(folder);
  connection.refuse_other_devices();
  return connection;
}

class Allocation {
 public:
  Allocation(std::shared_ptr<Exchange> exchange, int memfd, std::size_t bytes)
      : exchange_(std::move(exchange)),
        mapping_(Mapping::shared(memfd, bytes)),
        memory_{next_buffer_id(), mapping_.bytes()} {
    exchange_->count_buffer();
    exchange_->send(ShareBuffer{memory_.id}, std::array{memfd});
  }
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): only a variant without a value would throw
  ~Allocation() { exchange_->release_buffer(memory_.id); }

  [[nodiscard]] const SharedMemory& memory() const { return memory_; }

 private:
  std::shared_ptr<Exchange> exchange_;
  Mapping mapping_;
  SharedMemory memory_;
};

}  // namespace

const Result& Future::wait() const& {
  exchange_->wait(ticket_, *result_, Exchange::Clock::time_point::max());
  return *result_;
}

void Future::get() const {
  const Result& result = wait();
  if (result.state == JobState::succeeded) return;
  throw Error(result.reason.empty() ? "the job was " + name_of(result.state) : result.reason);
}

bool Future::wait_for(std::chrono::milliseconds limit) const {
  // The clock counts nanoseconds, and would overflow on milliseconds::max().
  return exchange_->wait(ticket_, *result_,
                         Exchange::Clock::now() + std::clamp(limit, {}, kMaxDuration));
}

void Future::cancel() const {
  exchange_->send(CancelTicket{ticket_});
}

Client::Client(const StateFolder& folder)
    : exchange_(std::make_shared<Exchange>(connect_for_kernels(folder))) {}

std::shared_ptr<const SharedMemory> Client::allocate_bytes(std::size_t count,
                                                           std::size_t element_bytes) {
  if (count > machine_memory_bytes() / element_bytes) {
    fail("a buffer of {} elements is larger than this machine's {} of memory", count,
         format_size(machine_memory_bytes()));
  }
  return share(create_shared_memory(count * element_bytes).get());
}

std::shared_ptr<const SharedMemory> Client::share(int memfd) {
  const auto allocation = std::make_shared<Allocation>(exchange_, memfd, inspect(memfd).st_size);
  return {allocation, &allocation->memory()};
}

KernelHandle Client::load(const KernelSource& source) {
  KernelHandle handle{source.id(), parameters_that_may_be_read(source.cuda.text, source.entry),
                      parameters_that_may_be_read(source.opencl.text, source.entry)};
  exchange_->define_kernel(handle.id, source);
  return handle;
}

Future Client::enqueue(const Task& task) {
  auto result = std::make_shared<Result>();
  const Ticket ticket = exchange_->enqueue(task.request(), result);
  return {exchange_, ticket, std::move(result)};
}

Future Client::submit(const Task& task) {
  Future future = enqueue(task);
  exchange_->flush();
  return future;
}

std::vector<Future> Client::submit(std::span<const Task> tasks) {
  // So that the workers begin while the rest is still being written.
  constexpr std::size_t kTasksPerWrite = 128;
  std::vector<Future> futures;
  futures.reserve(tasks.size());
  for (const Task& task : tasks) {
    futures.push_back(enqueue(task));
    if (futures.size() % kTasksPerWrite == 0) exchange_->flush();
  }
  exchange_->flush();
  return futures;
}

}  // namespace gpuherd
