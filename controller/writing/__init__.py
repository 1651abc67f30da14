"""From desired items to stored children. Nothing here knows where the items come from."""
