/* Kunlun's runtime ABI over host memory, with two devices.
 *
 * The addresses it hands out are non-canonical, so a host that reads one crashes. It is also stricter than the
 * real one: the wrong current device, a range past a block's end, or a copy that did not wait is an error. */
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { DEVICES = 2, MAX_BLOCKS = 4096, CAPACITY = 256 << 20 };
enum { INVALID_DEVICE = -701, NO_MEMORY = -705, BAD_PARAMETER = -707, DMA_ABORTED = -809 };
enum { TO_HOST, TO_DEVICE, ON_DEVICE };

#define BASE 0x00de000000000000ull
#define SLOT_BITS 32

static struct block {
    char *memory;
    uint64_t size;
    int device;
} blocks[MAX_BLOCKS];
static uint64_t used[DEVICES];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local int current, waited, injected;

static struct block *find(const void *address, int device) {
    uint64_t slot = ((uint64_t)address - BASE) >> SLOT_BITS;
    return slot < MAX_BLOCKS && blocks[slot].memory && blocks[slot].device == device ? &blocks[slot] : NULL;
}

static char *resolve(const void *address, uint64_t size, int device) {
    struct block *block = find(address, device);
    uint64_t offset = (uint32_t)(uint64_t)address;
    return block && offset + size <= block->size ? block->memory + offset : NULL;
}

static int transfer(void *target, const void *source, uint64_t size) {
    int status = injected ? injected : !waited || !size ? BAD_PARAMETER : !target || !source ? DMA_ABORTED : 0;
    waited = injected = 0;
    if (!status) memmove(target, source, size);
    return status;
}

int xpu_device_count(int *count) { return *count = DEVICES, 0; }
int xpu_current_device(int *id) { return *id = current, 0; }
int xpu_set_device(int id) { return id < 0 || id >= DEVICES ? INVALID_DEVICE : (current = id, 0); }
int xpu_wait(void *stream) { return stream ? BAD_PARAMETER : (waited = 1, 0); }

int xpu_malloc(void **out, uint64_t size, int kind) {
    if (!size || kind) return BAD_PARAMETER;
    pthread_mutex_lock(&lock);
    uint64_t slot = 0;
    while (slot < MAX_BLOCKS && blocks[slot].memory) slot++;
    int fits = slot < MAX_BLOCKS && used[current] + size <= CAPACITY;
    if (fits) {
        blocks[slot] = (struct block){malloc(size), size, current};
        used[current] += size;
        *out = (void *)(BASE + (slot << SLOT_BITS));
    }
    pthread_mutex_unlock(&lock);
    return fits ? 0 : NO_MEMORY;
}

int xpu_free(void *address) {
    pthread_mutex_lock(&lock);
    struct block *block = find(address, current);
    if (block) {
        used[current] -= block->size;
        free(block->memory);
        block->memory = NULL;
    }
    pthread_mutex_unlock(&lock);
    return block ? 0 : BAD_PARAMETER;
}

int xpu_memcpy(void *target, const void *source, uint64_t size, int kind) {
    if (kind < TO_HOST || kind > ON_DEVICE) return BAD_PARAMETER;
    return transfer(kind == TO_HOST ? target : resolve(target, size, current),
                    kind == TO_DEVICE ? source : resolve(source, size, current), size);
}

int xpu_memcpy_peer(int target_device, void *target, int source_device, const void *source, uint64_t size) {
    return transfer(resolve(target, size, target_device), resolve(source, size, source_device), size);
}

/* For the tests alone. */
uint64_t mock_used_bytes(int device) { return used[device]; }
void mock_fail_next_copy(int status) { injected = status; }
