# Builds main.c for a Cortex-M4. CORE is the folder that `make core TARGET=thumbv7em-none-eabihf` fills at the root.

CORE ?= ../../../target/thumbv7em-none-eabihf/core
SOURCES ?= main.c
IMAGE ?= ../target/c.elf

CC := arm-none-eabi-gcc
CFLAGS := -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 -std=c11 -Os -ffreestanding \
	-Wall -Wextra -Wno-unused-parameter -Werror

$(IMAGE): $(SOURCES) board.c board.h link.ld $(CORE)/libdunlin.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -I. -I$(CORE) $(SOURCES) board.c -nostdlib -L.. -Tlink.ld -Wl,--gc-sections,-z,noexecstack \
		$(CORE)/libdunlin.a -o $@
