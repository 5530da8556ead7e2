plugindir = $(libdir)/settlefs

AM_CPPFLAGS = -include config.h -I$(srcdir)/src -I$(srcdir)/include -DPLUGIN_DIR='"$(plugindir)"'
AM_CFLAGS = -std=gnu11 -pthread $(WARNING_CFLAGS) $(FUSE_CFLAGS) $(LIBRARY_CFLAGS) $(LOADED_CFLAGS) \
	$(CMOCKA_CFLAGS)
ARFLAGS = cr

bin_PROGRAMS = settlefs
noinst_LIBRARIES = libsettlefs.a
settlefs_LDADD = libsettlefs.a $(FUSE_LIBS) $(LIBRARY_LIBS)
pkginclude_HEADERS = include/settlefs/strategy.h

dist_man_MANS = man/settlefs.1 man/settlefs.json.5
dist_pkgdata_DATA = system/settlefs.schema.json
pkgconfig_DATA = system/settlefs.pc

systemduserunitdir = $(prefix)/lib/systemd/user
generatordir = $(systemdsystemunitdir)-generators
sleephookdir = $(systemdsystemunitdir)-sleep
overdropindir = $(systemdsystemunitdir)/settlefs@.service.d
besidedropindir = $(systemdsystemunitdir)/settlefs-beside@.service.d
varlogdropindir = $(systemdsystemunitdir)/settlefs@var-log.service.d
systemdsystemunit_DATA = system/settlefs@.service system/settlefs-beside@.service
systemduserunit_DATA = system/user/settlefs@.service
dist_generator_SCRIPTS = system/settlefs-generator
dist_sleephook_SCRIPTS = system/settlefs-sleep
dist_overdropin_DATA = system/early.conf
dist_besidedropin_DATA = system/early.conf
dist_varlogdropin_DATA = system/journal.conf

bashcompletiondir = $(datadir)/bash-completion/completions
dist_bashcompletion_DATA = system/completions/settlefs

nobase_dist_doc_DATA = README.md CHANGELOG.md \
	docs/architecture.md docs/archive.md docs/choosing.md docs/completion.md docs/configuration.md \
	docs/consumers.md docs/guide.md docs/limits.md docs/loggers.md docs/migrating.md \
	docs/mounting.md docs/performance.md docs/promises.md docs/reading.md docs/records.md \
	docs/remote.md docs/retention.md docs/sink.md docs/templates.md docs/watching.md \
	examples/alerts.yml \
	examples/README.md examples/plugin/csv_trailer.c \
	examples/file-pulse/daily.json examples/file-pulse/eof.json \
	examples/file-pulse/legacy-daily.json examples/file-pulse/monthly.json \
	examples/file-pulse/weekly-sunday.json examples/file-pulse/weekly.json \
	examples/recipes/backfill.json examples/recipes/drop-folder.json examples/recipes/nginx.json \
	examples/recipes/parquet.json examples/recipes/ship-yesterday.json examples/recipes/to-parquet \
	examples/streamsets/hourly.json examples/streamsets/single-file.json

EXTRA_DIST = .clang-format .clang-tidy .shellcheckrc CONTRIBUTING.md LICENSE debian scripts \
	bench/archive.py bench/consumers.py bench/delivery.py bench/main.py bench/mirror.py bench/packing.py bench/reading.py bench/report.py bench/rig.py bench/scale.py \
	bench/stalls.py bench/writes.py bench/takeover.py bench/loggers.py bench/routing.py bench/underneath.py \
	examples/scratch-mount.sh examples/streamsets/replay examples/tour \
	system/settlefs.pc.in system/settlefs@.service.in system/settlefs-beside@.service.in \
	system/user/settlefs@.service.in
CLEANFILES = $(pkgconfig_DATA) $(systemdsystemunit_DATA) $(systemduserunit_DATA) $(EXTRA_PROGRAMS)

include src/sources.am
include tests/tests.am

# Filled in by make rather than configure, so that the directories are final.
FILL_IN = $(AM_V_GEN)$(MKDIR_P) $(@D) && $(SED) -e 's|@VERSION[@]|$(VERSION)|g' \
	-e 's|@prefix[@]|$(prefix)|g' -e 's|@bindir[@]|$(bindir)|g' \
	-e 's|@includedir[@]|$(includedir)|g' -e 's|@plugindir[@]|$(plugindir)|g' \
	$(srcdir)/$@.in > $@

system/settlefs.pc: system/settlefs.pc.in Makefile
	$(FILL_IN)

system/settlefs@.service: system/settlefs@.service.in Makefile
	$(FILL_IN)

system/settlefs-beside@.service: system/settlefs-beside@.service.in Makefile
	$(FILL_IN)

system/user/settlefs@.service: system/user/settlefs@.service.in Makefile
	$(FILL_IN)

EXTRA_PROGRAMS += bench/load
bench_load_LDADD =

.PHONY: bench
bench: settlefs bench/load
	SETTLEFS_BUILD=$(abs_builddir) $(srcdir)/scripts/bench $(BENCH_FLAGS)

install-data-hook:
	chmod +x $(DESTDIR)$(docdir)/examples/recipes/to-parquet
