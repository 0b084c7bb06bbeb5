// The module gpuherd._native. python/gpuherd/_native.pyi has its types.
#include <nanobind/stl/string.h>

#include "gpuherd/common/error.hpp"
#include "gpuherd/common/posix/helper_programs.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/version.hpp"
#include "gpuherd/model/places.hpp"
#include "gpuherd/python/native/binding.hpp"

NB_MODULE(_native, module) {
  using namespace gpuherd;
  using namespace gpuherd::python;

  // Threads that are still waiting at exit hold objects, and that is no leak.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Error& error) {
          PyErr_SetString(static_cast<PyObject*>(type), printable_lines(error.what()).c_str());
        }
      },
      nb::object(nb::module_::import_("gpuherd._errors").attr("Error")).release().ptr());
  look_for_helpers_in(
      as_text(nb::bytes(nb::module_::import_("gpuherd._places").attr("helper_folder")())));

  module.attr("__version__") = version();

  bind_memory(module);
  bind_pool(module);
  bind_queue(module);
  bind_kernels(module);
}
