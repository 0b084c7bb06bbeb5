// What the files that bind gpuherd to Python share.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <exception>
#include <span>
#include <string>

namespace gpuherd::python {

namespace nb = nanobind;

// The bytes of a contiguous Python object, for as long as this lives.
class BufferView {
 public:
  explicit BufferView(nb::handle object, int flags = PyBUF_SIMPLE) {
    if (PyObject_GetBuffer(object.ptr(), &view_, flags) != 0) throw nb::python_error();
  }
  BufferView(const BufferView&) = delete;
  BufferView& operator=(const BufferView&) = delete;
  ~BufferView() { PyBuffer_Release(&view_); }

  [[nodiscard]] std::span<const std::byte> bytes() const {
    return {static_cast<const std::byte*>(view_.buf), static_cast<std::size_t>(view_.len)};
  }
  const Py_buffer* operator->() const { return &view_; }

 private:
  Py_buffer view_{};
};

// Python ends a daemon thread that wants the GIL while it exits, by unwinding its stack. That would
// abort the program from within C++, so such a thread waits here for the exit instead.
template <class Acquire>
void take_gil(bool python_was_running, Acquire acquire) noexcept {
  try {
    if (!python_was_running || Py_IsInitialized() != 0) return acquire();
  } catch (...) {
    while (true) pause();
  }
  while (true) pause();
}

// Releases the GIL for as long as it lives.
class Unlocked {
 public:
  Unlocked() = default;
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() {
    take_gil(python_was_running_, [this] { PyEval_RestoreThread(thread_); });
  }

 private:
  bool python_was_running_ = Py_IsInitialized() != 0;
  PyThreadState* thread_ = PyEval_SaveThread();
};

using WithoutGil = nb::call_guard<Unlocked>;

// Paths, names and output need not be UTF-8, and so cross as bytes.
inline nb::bytes as_bytes(std::string_view text) {
  return nb::bytes(text.data(), text.size());
}

inline std::string as_text(const nb::bytes& bytes) {
  return {bytes.c_str(), bytes.size()};
}

// From a wait that has released the GIL. Throws if Ctrl-C has been pressed.
inline void check_signals() {
  PyGILState_STATE before{};
  take_gil(true, [&] { before = PyGILState_Ensure(); });
  std::exception_ptr error;
  if (PyErr_CheckSignals() != 0) error = std::make_exception_ptr(nb::python_error());
  PyGILState_Release(before);
  if (error) std::rethrow_exception(error);
}

void bind_memory(nb::module_& module);
void bind_pool(nb::module_& module);
void bind_queue(nb::module_& module);
void bind_kernels(nb::module_& module);

}  // namespace gpuherd::python
