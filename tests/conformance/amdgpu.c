/* A stand-in for the calls that the AMD device plugin makes to AMD SMI and libdrm_amdgpu. It is preloaded.
 *
 * Every GPU is alike, and is known by its PCI bus. GPU_NAME, GPU_MIB and GPU_UNITS describe it.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* Where libdrm's amdgpu_gpu_info holds the number of compute units. */
enum { UNITS_OFFSET = 324, NAME_ROOM = 64 };

static unsigned number(const char *variable) { return strtoul(getenv(variable), NULL, 0); }

int amdsmi_init(uint64_t flags) { return 0; }

int amdsmi_shut_down(void) { return 0; }

int amdsmi_get_processor_handle_from_bdf(uint64_t address, uintptr_t *gpu) {
    *gpu = address >> 8 & 0xff;
    return 0;
}

/* GPU_SERIAL keeps the UUIDs of two nodes apart. */
int amdsmi_get_gpu_device_uuid(uintptr_t gpu, unsigned *room, char *uuid) {
    snprintf(uuid, *room, "%08x-0000-0000-0000-%012x", number("GPU_SERIAL"), (unsigned)gpu - 1);
    return 0;
}

/* AMD SMI's structure starts with the product's name. */
int amdsmi_get_gpu_asic_info(uintptr_t gpu, char *name) {
    snprintf(name, NAME_ROOM, "%s", getenv("GPU_NAME"));
    return 0;
}

int amdgpu_device_initialize(int file, uint32_t *major, uint32_t *minor, void **device) {
    static int any;
    *major = 3;
    *minor = 0;
    *device = &any;
    return 0;
}

int amdgpu_device_deinitialize(void *device) { return 0; }

int amdgpu_query_gpu_info(void *device, uint32_t *words) {
    words[UNITS_OFFSET / sizeof *words] = number("GPU_UNITS");
    return 0;
}

/* The plugin asks only about memory, and reads only the answer's first field. */
int amdgpu_query_info(void *device, unsigned question, unsigned room, uint64_t *bytes) {
    *bytes = (uint64_t)number("GPU_MIB") << 20;
    return 0;
}
