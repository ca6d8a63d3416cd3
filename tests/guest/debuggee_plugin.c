/* The library that debuggee.c loads and deletes. */
int plugin_entry(int value);

int plugin_entry(int value)
{
    return 2 * value;
}
