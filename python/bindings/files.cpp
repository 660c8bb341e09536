#include "files.h"

#include "base/error.h"
#include "base/file.h"
#include "bindings.h"

namespace recurra::python {

std::filesystem::path to_path(nb::handle path) {
  if (!nb::isinstance<nb::str>(path) && !nb::hasattr(path, "__fspath__")) {
    fail("the path is a ", Py_TYPE(path.ptr())->tp_name,
         ". Give a file's name, as a str or a pathlib.Path.");
  }
  const nb::bytes encoded(nb::module_::import_("os").attr("fsencode")(path));
  return {encoded.c_str(), encoded.c_str() + encoded.size()};
}

void bind_files(nb::module_& module) {
  module.def(
      "write_file",
      [](nb::handle path, const nb::bytes& contents) {
        const std::filesystem::path target = to_path(path);
        const std::string_view bytes(contents.c_str(), contents.size());
        const EngineCall call;
        AtomicFile file(target);
        file.write(bytes);
        file.commit();
      },
      nb::arg("path").none(), nb::arg("contents"),
      "Whatever happens, the path holds its old contents or all of the new.");
  module.def(
      "require_writable", [](nb::handle path) { const AtomicFile discarded(to_path(path)); },
      nb::arg("path").none(), "Raises what write_file would begin by raising, and leaves no file.");
}

}  // namespace recurra::python
