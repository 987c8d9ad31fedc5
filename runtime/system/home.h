// Where logosc's own files are, in a checkout or wherever it has been installed.
#pragma once

#include <filesystem>

namespace logos {

/// The program or shared library that an address of code or static data lies in.
std::filesystem::path file_holding(const void* address);

/// False for a developer's build, which reads the checkout and runs its environments' programs.
bool is_installed();

/// The checkout, or `share/logosc`, which holds the checkout's data files at the same paths.
std::filesystem::path home_folder();

/// The programs of the environment that built a developer's build; empty once installed.
std::filesystem::path build_tools_folder();

}  // namespace logos
