/* A stand-in for the Ascend driver's libdcmi.so, with only the calls that the device plugin needs.
 *
 * NPU_CHIP, NPU_BOARD, NPU_CARDS and NPU_DIES (a card) describe the node. A die is unhealthy while a
 * file named by its number exists in the folder NPU_FAULTS.
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { TEXT = 32, ID_WORDS = 5, MAJOR_ALARM = 2 };

static int number(const char *variable) { return strtol(getenv(variable), NULL, 0); }

static int die_at(int card, int place) { return card * number("NPU_DIES") + place; }

int dcmi_init(void) { return 0; }

int dcmi_get_card_list(int *count, int *cards, int room) {
    for (*count = 0; *count < number("NPU_CARDS") && *count < room; ++*count)
        cards[*count] = *count;
    return 0;
}

int dcmi_get_device_num_in_card(int card, int *count) {
    *count = number("NPU_DIES");
    return 0;
}

int dcmi_get_device_logic_id(int *die, int card, int place) {
    *die = die_at(card, place);
    return 0;
}

int dcmi_get_card_id_device_id_from_logicid(int *card, int *place, unsigned die) {
    *card = die / number("NPU_DIES");
    *place = die % number("NPU_DIES");
    return 0;
}

int dcmi_get_device_phyid_from_logicid(unsigned die, unsigned *physical) {
    *physical = die;
    return 0;
}

int dcmi_get_device_health(int card, int place, unsigned *health) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%d", getenv("NPU_FAULTS"), die_at(card, place));
    *health = access(path, F_OK) == 0 ? MAJOR_ALARM : 0;
    return 0;
}

/* The plugin prints the words as the die's UUID. NPU_SERIAL keeps those of two nodes apart. */
int dcmi_get_device_die_v2(int card, int place, int kind, unsigned id[ID_WORDS]) {
    id[0] = number("NPU_SERIAL");
    id[1] = id[2] = id[3] = 0;
    id[4] = die_at(card, place);
    return 0;
}

/* The driver's structure starts with three texts: the family, the chip and its revision. */
int dcmi_get_device_chip_info_v2(int card, int place, char texts[3][TEXT]) {
    snprintf(texts[0], TEXT, "Ascend");
    snprintf(texts[1], TEXT, "%s", getenv("NPU_CHIP"));
    snprintf(texts[2], TEXT, "V1");
    return 0;
}

/* The driver's structure starts with the board's id. */
int dcmi_get_device_board_info(int card, int place, unsigned *board) {
    *board = number("NPU_BOARD");
    return 0;
}
