// The three symbols that GCC 14's code asks of a libstdc++ newer than GCC 12's. With these in each
// installed binary, logosc uses the system's library, as the program or the Python around it does.

#include <cxxabi.h>

#include <exception>
#include <ios>
#include <string>

#if _GLIBCXX_RELEASE >= 13

#pragma GCC visibility push(hidden)

extern "C" [[noreturn]] void logos_call_terminate(void* exception) noexcept
    asm("__cxa_call_terminate");
void logos_call_terminate(void* exception) noexcept {
  if (exception != nullptr) abi::__cxa_begin_catch(exception);
  std::terminate();
}

// <iostream> names this only to demand a library that sets up the streams by itself.
extern "C" void logos_streams_are_set_up() asm("_ZSt21ios_base_library_initv");
void logos_streams_are_set_up() {}
[[gnu::init_priority(101)]] static const std::ios_base::Init kStreams;

#pragma GCC visibility pop

template void std::string::_M_replace_cold(char*, size_t, const char*, size_t, size_t);

#endif
