# The load drivers. bench/run makes them, from the top of the checkout.
OUT = target/bench
CFLAGS = -O2 -Wall -Wextra -Icrates/capi/include
CXXFLAGS = -O2 -std=c++17 -Icrates/capi/include -I$(OUT) $(shell pkg-config --cflags omniCOS4)
OMNIORB = $(shell pkg-config --libs omniCOSDynamic4 omniCOS4 omniDynamic4) -pthread
LIBRARY = target/release/libbellwire.a
VPATH = bench bench/crossload examples/gateway

all: $(addprefix $(OUT)/,awload channelload cosload crossload durableload gatewayload natsload natsmix xmlblasterload)

$(OUT)/%: %.c
	$(CC) $(CFLAGS) -o $@ $< -lssl -lcrypto

$(OUT)/awload: awload.c $(LIBRARY)
	$(CC) $(CFLAGS) -o $@ $^ -lnats -lm

$(OUT)/%SK.cc $(OUT)/%DynSK.cc: %.idl
	omniidl -bcxx -Wba -C$(OUT) $<

$(OUT)/%.o: $(OUT)/%.cc
	$(CXX) $(CXXFLAGS) -c -o $@ $<

$(OUT)/%.o: %.cc
	$(CXX) $(CXXFLAGS) -c -o $@ $<

$(OUT)/orb.o $(OUT)/gatewayload.o: $(OUT)/CiscoEventGatewaySK.cc $(OUT)/readingSK.cc
$(OUT)/library.o $(OUT)/main.o $(OUT)/orb.o $(OUT)/sockets.o: ends.h
$(OUT)/gatewayload: $(OUT)/CiscoEventGatewaySK.o
$(OUT)/crossload: $(patsubst %,$(OUT)/%.o,library main orb sockets CiscoEventGatewaySK readingSK readingDynSK) $(LIBRARY)
$(OUT)/channelload $(OUT)/cosload $(OUT)/gatewayload: %: %.o
$(addprefix $(OUT)/,channelload cosload crossload gatewayload):
	$(CXX) -o $@ $^ $(OMNIORB)

.SECONDARY:
