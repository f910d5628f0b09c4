// A plugin library with one creator, which creates nothing. TensorRT's wheels have no headers, so the few types that
// a creator shares with the registry are declared here. The macros come from the command line.
#include <cstdint>

struct Info { const char* kind; int32_t major, minor; };
struct Field { const char* name; const void* data; int32_t type, length; };
struct Fields { int32_t count; const Field* fields; };

static const Field kField{"alpha", nullptr, 1, 1};
static const Fields kFields{1, &kField};

struct Creator {
    virtual int32_t getAPILanguage() const { return 0; }
    virtual Info getInterfaceInfo() const { return {V2 ? "PLUGIN CREATOR_V1" : "PLUGIN CREATOR_V3ONE", 1, 0}; }
    virtual ~Creator() = default;
#if V2
    virtual const char* getPluginName() const { return NAME; }
    virtual const char* getPluginVersion() const { return "3"; }
    virtual const Fields* getFieldNames() { return &kFields; }
    virtual void* createPlugin(const char*, const Fields*) { return nullptr; }
    virtual void* deserializePlugin(const char*, const void*, uint64_t) { return nullptr; }
    virtual void setPluginNamespace(const char*) {}
#else
    virtual void* createPlugin(const char*, const Fields*, int32_t) { return nullptr; }
    virtual const Fields* getFieldNames() { return &kFields; }
    virtual const char* getPluginName() const { return NAME; }
    virtual const char* getPluginVersion() const { return "3"; }
#endif
    virtual const char* getPluginNamespace() const { return "tests"; }
};

static Creator* const kCreators[] = {new Creator};

// Registers while the library loads, as REGISTER_TENSORRT_PLUGIN does. Without headers, it gets there through Python.
#ifdef ON_LOAD
extern "C" int PyRun_SimpleString(const char*);
static const int kRegistered = PyRun_SimpleString(ON_LOAD);
#endif

extern "C" void setLoggerFinder(void*) {}
extern "C" Creator* const* EXPORT(int32_t& count) {
    count = 1;
    return kCreators;
}
