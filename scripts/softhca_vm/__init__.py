# SPDX-License-Identifier: MIT
"""The guest runner. An installation keeps the checkout's layout of scripts/, under share/softhca.

main         the steps of a run
options      the command line
kernels      which kernel boots, and the index of its modules
products     the module, the provider and the command: from a checkout or an installation
initramfs    what the guest starts from; guest/init and guest/supervise are its programs
qemu         the emulator's command line
guest        the running guest, its reports and its streams
verdict      one guest from its boot to its end, and the judgement of it
network      the Ethernet between several guests
cluster      several guests, and their power; guest/join, serve, on and power are its programs
"""
