# Included in llama.cpp's own project. colony does not load its `common` library, which the Python package
# forces on in CMake's cache. A plain variable overrides that.
set(LLAMA_BUILD_COMMON OFF)
