// What the files that bind gpuherd to Python share.
#pragma once

#include <nanobind/nanobind.h>

#include <span>
#include <string>

namespace gpuherd::python {

namespace nb = nanobind;

// The bytes of a contiguous Python object, for as long as this lives.
class BufferView {
 public:
  explicit BufferView(nb::handle object) {
    if (PyObject_GetBuffer(object.ptr(), &view_, PyBUF_SIMPLE) != 0) throw nb::python_error();
  }
  BufferView(const BufferView&) = delete;
  BufferView& operator=(const BufferView&) = delete;
  ~BufferView() { PyBuffer_Release(&view_); }

  [[nodiscard]] std::span<const std::byte> bytes() const {
    return {static_cast<const std::byte*>(view_.buf), static_cast<std::size_t>(view_.len)};
  }

 private:
  Py_buffer view_{};
};

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

// Paths, names and output need not be UTF-8, and so cross as bytes.
inline nb::bytes as_bytes(std::string_view text) {
  return nb::bytes(text.data(), text.size());
}

inline std::string as_text(const nb::bytes& bytes) {
  return {bytes.c_str(), bytes.size()};
}

// From a wait that has released the GIL. Throws if Ctrl-C has been pressed.
inline void check_signals() {
  const nb::gil_scoped_acquire lock;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void bind_memory(nb::module_& module);
void bind_pool(nb::module_& module);
void bind_queue(nb::module_& module);
void bind_kernels(nb::module_& module);

}  // namespace gpuherd::python
