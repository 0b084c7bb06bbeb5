// A kernel job on shared buffers.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "gpuherd/client/buffer.hpp"
#include "gpuherd/model/jobs/job.hpp"
#include "gpuherd/model/jobs/launch.hpp"
#include "gpuherd/model/jobs/overview.hpp"
#include "gpuherd/model/jobs/parameter_reads.hpp"

namespace gpuherd {

// One of the arrays of Steps.
struct NamedArray {
  std::uint32_t position = 0;
};

// A kernel that a Client has loaded.
struct KernelHandle {
  std::string id;
  // An `out` buffer in one of these places is checked, if it holds values.
  ParameterSet read_in_cuda;
  ParameterSet read_in_opencl;
};

// The arguments are added in the order of the kernel's parameters:
//   Task(axpy).scalar(2.5F).in(x).in(y).out(z)
// An output may not overlap any other argument.
class Task {
 public:
  explicit Task(const KernelHandle& kernel)
      : read_in_cuda_(kernel.read_in_cuda), read_in_opencl_(kernel.read_in_opencl) {
    request_.launch.kernel = kernel.id;
  }

  template <Element T>
  Task& scalar(T value) {
    return add(Scalar::of(dtype_for<T>(), std::as_bytes(std::span(&value, 1))));
  }
  Task& local(std::uint32_t bytes) { return add(LocalMemory{bytes}); }

  template <Element T>
  Task& in(const Buffer<T>& buffer, const BufferShape& rows = 1, const ArrayUse& use = {}) {
    return add(buffer.as_argument(Role::in, rows, use));
  }
  template <Element T>
  Task& out(const Buffer<T>& buffer, const BufferShape& rows = 1, const ArrayUse& use = {}) {
    return add(buffer.as_argument(Role::out, rows, use));
  }
  // It is copied when the job begins, for a tile that is run again.
  template <Element T>
  Task& inout(const Buffer<T>& buffer, const BufferShape& rows = 1, const ArrayUse& use = {}) {
    return inout(buffer, buffer, rows, use);
  }
  // That copy is spared if `to` is another buffer.
  template <Element T>
  Task& inout(const Buffer<T>& from, const Buffer<T>& to, const BufferShape& rows = 1,
              const ArrayUse& use = {}) {
    BoundArray array = from.as_argument(Role::inout, rows, use);
    to.receive(array);
    return add(array);
  }
  template <Element T>
  Task& whole(const Buffer<T>& buffer) {
    return add(buffer.as_argument(Role::whole, 1));
  }
  template <Element T>
  Task& reduce(const Buffer<T>& buffer, Reduction op, std::optional<TypedNumber> start = {}) {
    return add(buffer.as_argument(Role::reduce, 1, {.op = op, .start = start}));
  }

  // A `__constant__` variable, from a value, a buffer or an array of steps.
  template <Element T>
  Task& constant(std::string name, T value) {
    return scalar(value).make_last_constant(std::move(name));
  }
  template <Element T>
  Task& constant(std::string name, const Buffer<T>& table) {
    return whole(table).make_last_constant(std::move(name));
  }
  Task& constant(std::string name, NamedArray table) {
    return whole(table).make_last_constant(std::move(name));
  }

  // The same for a step; see Steps.
  Task& in(NamedArray array, const ArrayUse& use = {}) { return add(Role::in, array, use); }
  Task& out(NamedArray array, const ArrayUse& use = {}) { return add(Role::out, array, use); }
  Task& inout(NamedArray array, const ArrayUse& use = {}) { return add(Role::inout, array, use); }
  Task& whole(NamedArray array) { return add(Role::whole, array, {}); }
  Task& reduce(NamedArray array, Reduction op, std::optional<TypedNumber> start = {}) {
    return add(Role::reduce, array, {.op = op, .start = start});
  }
  // The number of the repeat.
  template <Number T>
  Task& step() {
    return add(Scalar{.dtype = dtype_for<T>(), .is_step = true});
  }

  // These mean what they do in a job file.
  Task& grid(Shape threads) { return set(request_.launch.geometry.grid, std::move(threads)); }
  Task& block(Shape threads) { return set(request_.launch.geometry.block, std::move(threads)); }
  Task& rows_per_block(std::uint64_t rows) {
    return set(request_.launch.geometry.rows_per_block, rows);
  }
  Task& shared_bytes(std::uint32_t bytes) {
    return set(request_.launch.geometry.shared_bytes, bytes);
  }
  Task& split(bool splits = true) {
    return set(request_.launch.geometry.split, splits ? Split::yes : Split::no);
  }
  Task& verify(bool compares = true) { return set(request_.launch.verify, compares); }
  Task& devices(std::vector<std::string> names) { return set(request_.devices, std::move(names)); }
  Task& backend(Api api) { return set(request_.api, api); }
  Task& priority(std::int32_t level) { return set(request_.priority, level); }
  Task& timeout(std::chrono::milliseconds limit) { return set(request_.timeout, limit); }

  // For an argument whose type is known only at run time.
  Task& add(BoundArgument argument) {
    Launch& launch = request_.launch;
    if (auto* array = std::get_if<BoundArray>(&argument)) {
      array->may_be_read = array->role == Role::out &&
                           array->storage == BoundArray::Storage::buffer && may_read_next();
    }
    locals_ += std::holds_alternative<LocalMemory>(argument) ? 1 : 0;
    // The constants stay at the end.
    launch.arguments.insert(launch.arguments.end() - std::ssize(launch.constants),
                            std::move(argument));
    for (Constant& constant : launch.constants) ++constant.position;
    return *this;
  }
  // Of the argument that was added last.
  Task& make_last_constant(std::string name) {
    Launch& launch = request_.launch;
    const auto first = launch.arguments.end() - std::ssize(launch.constants);
    std::rotate(first - 1, first, launch.arguments.end());
    for (Constant& constant : launch.constants) --constant.position;
    launch.constants.push_back(
        {std::move(name), static_cast<std::uint32_t>(launch.arguments.size() - 1)});
    return *this;
  }
  // Whether the kernel may read the argument that is added next.
  [[nodiscard]] bool may_read_next() const {
    const std::size_t next = request_.launch.arguments.size() - request_.launch.constants.size();
    return next < kMaxKernelArguments && (read_in_opencl_[next] || read_in_cuda_[next - locals_]);
  }

  Task& add(Role role, NamedArray array, const ArrayUse& use) {
    return add(BoundArray{.role = role,
                          .storage = BoundArray::Storage::named,
                          .share = {array.position},
                          .use = use});
  }

  [[nodiscard]] const RunOnBuffers& request() const { return request_; }
  Launch& launch() { return request_.launch; }

 private:
  Task& set(auto& member, auto value) {
    member = std::move(value);
    return *this;
  }

  RunOnBuffers request_;
  ParameterSet read_in_cuda_;
  ParameterSet read_in_opencl_;
  std::size_t locals_ = 0;  // which CUDA skips
};

template <std::floating_point T>
Task square_root(const Buffer<T>& input, const Buffer<T>& output) {
  Task task(KernelHandle{std::string(kSquareRoot)});
  task.in(input).out(output);
  return task;
}

}  // namespace gpuherd
