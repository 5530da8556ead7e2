plugindir = $(libdir)/settlefs

AM_CPPFLAGS = -include config.h -I$(srcdir)/src -I$(srcdir)/include -DPLUGIN_DIR='"$(plugindir)"'
AM_CFLAGS = -std=gnu11 -pthread $(WARNING_CFLAGS) $(FUSE_CFLAGS) $(LIBRARY_CFLAGS) $(CMOCKA_CFLAGS)
ARFLAGS = cr

bin_PROGRAMS = settlefs
noinst_LIBRARIES = libsettlefs.a
settlefs_LDADD = libsettlefs.a $(FUSE_LIBS) $(LIBRARY_LIBS)
pkginclude_HEADERS = include/settlefs/strategy.h

EXTRA_DIST =
include src/sources.am
include tests/tests.am

# Filled in by make rather than configure, so that the directories are final.
FILL_IN = $(AM_V_GEN)$(MKDIR_P) $(@D) && $(SED) -e 's|@VERSION[@]|$(VERSION)|g' \
	-e 's|@prefix[@]|$(prefix)|g' -e 's|@bindir[@]|$(bindir)|g' \
	-e 's|@includedir[@]|$(includedir)|g' -e 's|@plugindir[@]|$(plugindir)|g' \
	$(srcdir)/$@.in > $@

pkgconfig_DATA = system/settlefs.pc
system/settlefs.pc: system/settlefs.pc.in Makefile
	$(FILL_IN)

EXTRA_PROGRAMS += bench/load
bench_load_LDADD =
.PHONY: bench
bench: settlefs bench/load
	SETTLEFS_BUILD=$(abs_builddir) $(srcdir)/scripts/bench $(BENCH_FLAGS)
