// A sanitizer must be in a process from its start, so the instrumented module needs its own Python.
extern "C" int Py_BytesMain(int argc, char** argv);  // NOLINT(readability-identifier-naming)

int main(int argc, char** argv) {
  return Py_BytesMain(argc, argv);
}
