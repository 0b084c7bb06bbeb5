// Kernels that run one after another, on arrays that stay on the devices:
//
//   gpuherd::Steps steps;
//   const auto t = steps.array("t", plate, n), u = steps.like("u", t);
//   steps.add(gpuherd::Task(heat).grid({n, n}).in(t, {.halo = 1}).out(u).scalar(n));
//   client.submit(steps.swap(t, u).repeat(100).save(t, plate).task()).get();
#pragma once

#include "gpuherd/client/task.hpp"

namespace gpuherd {

class Steps {
 public:
  // Errors call an array by its `name`.
  template <Element T>
  NamedArray array(std::string name, const Buffer<T>& start, const BufferShape& rows = 1) {
    return add_array(std::move(name), start.as_argument(Role::in, rows));
  }
  template <Element T>
  NamedArray zeros(std::string name, std::size_t rows, std::size_t row_elements = 1) {
    return add_array(std::move(name), array_of<T>(Role::in, rows, row_elements));
  }
  template <Element T>
  NamedArray zeros(std::string name, const Shape& shape) {
    return add_array(std::move(name), array_of<T>(Role::in, shape));
  }
  NamedArray like(std::string name, NamedArray other) {
    BoundArray array = at(other);
    array.role = Role::in;
    array.storage = BoundArray::Storage::zeros;
    return add_array(std::move(name), array);
  }

  // Takes the kernel, its arguments and its grid. Devices and the like are those of `task()`.
  Steps& add(const Task& step) {
    list_.steps.emplace_back(static_cast<const KernelCall&>(step.request().launch));
    return *this;
  }
  Steps& swap(NamedArray one, NamedArray other) {
    list_.steps.emplace_back(Swap{one.position, other.position});
    return *this;
  }
  Steps& repeat(std::uint64_t times) {
    list_.repeat = times;
    return *this;
  }
  Steps& until(NamedArray array, double below) {
    list_.until = Until::of(array.position, below);
    return *this;
  }
  // `to` may be the buffer that the array starts from, which costs a copy.
  template <Element T>
  Steps& save(NamedArray array, const Buffer<T>& to) {
    BoundArray& saved = at(array);
    if (is_written(saved.role)) throw Error("an array can be saved only once");
    to.receive(saved);
    const bool starts_as_zeros = saved.storage == BoundArray::Storage::zeros;
    saved.role = Role::inout;
    saved.storage = BoundArray::Storage::buffer;
    if (starts_as_zeros) saved = saved.as_written();
    return *this;
  }

  [[nodiscard]] Task task() const {
    Task whole = task_;
    whole.launch().steps = list_;
    return whole;
  }

 private:
  NamedArray add_array(std::string name, const BoundArray& array) {
    task_.add(array);
    list_.names.push_back(std::move(name));
    return {static_cast<std::uint32_t>(list_.names.size() - 1)};
  }
  BoundArray& at(NamedArray array) {
    if (array.position >= list_.names.size()) throw Error("that array belongs to other steps");
    return std::get<BoundArray>(task_.launch().arguments[array.position]);
  }

  Task task_{KernelHandle{}};
  StepList list_;
};

}  // namespace gpuherd
