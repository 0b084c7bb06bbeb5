# A second virtual environment, with the packages of the tests' own and an instrumented interpreter.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Embed)
cmake_path(SET original NORMALIZE "${Python_EXECUTABLE}/../..")
set(venv "${PROJECT_BINARY_DIR}/venv")
file(COPY "${original}/pyvenv.cfg" DESTINATION "${venv}")
file(CREATE_LINK "${original}/lib" "${venv}/lib" SYMBOLIC)
file(MAKE_DIRECTORY "${venv}/bin")
file(CREATE_LINK python "${venv}/bin/python3" SYMBOLIC)
file(CREATE_LINK "${original}/bin/snakemake" "${venv}/bin/snakemake" SYMBOLIC)

add_executable(sanitized-python support/python_main.cpp)
target_link_libraries(sanitized-python PRIVATE Python::Python)
set_target_properties(sanitized-python PROPERTIES OUTPUT_NAME python RUNTIME_OUTPUT_DIRECTORY "${venv}/bin")
