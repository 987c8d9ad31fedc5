// Loads a shared library at run time, so that logosc also runs on machines that lack it.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace logos {

/// The library is never unloaded, because it may have started threads.
class SharedLibrary {
 public:
  /// If it cannot be loaded, the Error begins with `when_missing`.
  SharedLibrary(std::string path, std::string_view when_missing);

  /// Null if there is none.
  void* find(const char* name) const noexcept;

  template <class Function>
  Function* function(const char* name) const {
    return reinterpret_cast<Function*>(require(name));
  }

  /// The arguments' types must be exactly those of the function's parameters.
  template <class Result = int, class... Arguments>
  Result call(const char* name, Arguments... arguments) const {
    return function<Result(Arguments...)>(name)(arguments...);
  }

 private:
  void* require(const char* name) const;

  std::string path_;
  void* handle_;
  mutable std::map<std::string_view, void*> symbols_;  ///< The names are literals.
};

}  // namespace logos
